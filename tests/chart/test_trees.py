from tests.support.chart import parse_settings, render_chart


def test_no_chart_resource_has_a_host_path_and_the_operator_gets_the_daemon_set():
    chart = render_chart(trees={"hostPath": "/mnt/disk/kyarn"})
    workloads = [resource for name, resource in chart.items() if name.startswith(("Deployment/", "DaemonSet/"))]
    volumes = [volume for workload in workloads for volume in workload["spec"]["template"]["spec"]["volumes"]]
    assert volumes and not any("hostPath" in volume for volume in volumes)
    trees = parse_settings(chart).trees
    assert (
        trees.daemon_set["template"]["spec"]["volumes"][1]["hostPath"]["path"] == trees.host_path == "/mnt/disk/kyarn"
    )
    assert "ValidatingAdmissionPolicyBinding/kyarn-trees" in chart


def test_values_from_an_earlier_release_and_a_restricted_install_have_no_tree_cache():
    # `helm upgrade --reuse-values` omits the defaults that the earlier chart lacked.
    for values in {"trees": None}, {"namespaces": ["a"]}:
        chart = render_chart(**values)
        assert parse_settings(chart).trees is None
        assert not any(name.endswith("/kyarn-trees") for name in chart)
