"""The bash script of a Hadoop launch. As in YARN, the submitter's variable values and command are shell code."""

import re
from collections.abc import Iterator, Mapping
from shlex import quote

# A NodeManager expands <ADD_OPENS> by its own Java version. The image's is unknown here, so the first option makes
# Java 8 ignore the others.
ADD_OPENS = (
    "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED"
    " --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED"
)
# A JVM's initial heap is 1/64 of the memory that it detects: the node's on YARN, but here only its container's. It
# would spend its first seconds on garbage collection and heap growth. -Xms and -Xmx still take precedence.
JVM_DEFAULTS = "-XX:+IgnoreUnrecognizedVMOptions -XX:InitialRAMPercentage=50.0"
_VARIABLE_REFERENCE = re.compile(r"\$\{?#?(\w+)")


def expand_placeholders(text: str, log_dir: str) -> str:
    for placeholder, replacement in (
        ("<LOG_DIR>", log_dir),
        ("<CPS>", ":"),
        ("<ADD_OPENS>", ADD_OPENS),
        ("{{", "$"),
        ("}}", ""),
    ):
        text = text.replace(placeholder, replacement)
    return text


def _sort_by_dependency(env: Mapping[str, str]) -> Iterator[str]:
    """Yields each variable's name after those that it refers to. A reference that closes a cycle is ignored."""
    visited: set[str] = set()
    stack = [(name, False) for name in reversed(list(env))]
    while stack:
        name, are_dependencies_done = stack.pop()
        if are_dependencies_done:
            yield name
        elif name in env and name not in visited:
            visited.add(name)
            stack += [
                (name, True),
                *((dependency, False) for dependency in reversed(_VARIABLE_REFERENCE.findall(env[name]))),
            ]


def build_script(
    *, command: str, env: Mapping[str, str], node_env: Mapping[str, str], log_dir: str, conf_dir: str | None
) -> str:
    """`node_env` has the variables that the NodeManager sets, which `env` cannot override."""
    lines = [
        "set -o pipefail -e",
        f"exec >>{quote(log_dir)}/prelaunch.out 2>>{quote(log_dir)}/prelaunch.err",
        *(f"export {name}={quote(value)}" for name, value in node_env.items()),
        'export JVM_PID=$$ HADOOP_USER_NAME="$USER"',
        'mkdir -p tmp "$LOCAL_DIRS/conf"' if conf_dir else "mkdir -p tmp",
    ]
    if conf_dir:
        lines += [
            "# The submitter's configuration overrides the image's.",
            'kyarn_image_conf=("${HADOOP_CONF_DIR:-/etc/hadoop/conf}"/*)',
            'if [[ -e ${kyarn_image_conf[0]} ]]; then ln -sfn -- "${kyarn_image_conf[@]}" "$LOCAL_DIRS/conf"; fi',
            f'ln -sfn {quote(conf_dir)}/* "$LOCAL_DIRS/conf"',
            'export HADOOP_CONF_DIR="$LOCAL_DIRS/conf" YARN_CONF_DIR="$LOCAL_DIRS/conf"',
        ]
    user_env = {
        name: expand_placeholders(value, log_dir)
        for name, value in env.items()
        if name not in {*node_env, "PWD", "JVM_PID"}
    }
    lines += [f'export {quote(name)}="{user_env[name]}"' for name in _sort_by_dependency(user_env)]
    lines.append(f'export JAVA_TOOL_OPTIONS="{JVM_DEFAULTS}${{JAVA_TOOL_OPTIONS:+ $JAVA_TOOL_OPTIONS}}"')
    return "\n".join([*lines, f'exec "$BASH" -c "{expand_placeholders(command, log_dir)}"', ""])
