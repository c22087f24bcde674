# An ApplicationMaster in sh and curl. Three containers each count the primes in a range of numbers.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: shell-master
spec:
  files:
    - name: primes.sh
      content: |
        first=$((PART * 100000 + 1)) last=$((PART * 100000 + 100000))
        echo "$(seq $first $last | factor | grep -c '^[0-9]*: [0-9]*$') primes from $first to $last"
  master:
    mode: Protocol
    script: |
      set -eu
      # Every call is safe to retry. An HTTP error ends the script, and the next attempt starts from the beginning.
      call_operator() {
        curl --silent --show-error --fail-with-body --retry 30 --retry-connrefused --cacert "$KYARN_CA_FILE" \
          --header "X-Kyarn-Token: $(cat "$KYARN_TOKEN_FILE")" --json "$2" "$KYARN_RM_URL/v1/$1"
      }
      # Prints every value of one field in the last reply. If the image has jq, use that instead.
      get_values() { printf %s "$reply" | grep -o "\"$1\":\"\?[^\",}]*" | sed 's/^[^:]*:"\?//'; }

      reply=$(call_operator register '{}')
      asks='{"count": 3}' response=0 seen='' started=0 ended=0 result=SUCCEEDED
      while [ $ended -lt 3 ]; do
        reply=$(call_operator allocate "{\"responseId\": $response, \"asks\": [$asks], \"waitSeconds\": 30}")
        asks='' response=$(get_values responseId)
        for id in $(get_values id); do
          case $seen in *"$id"*) continue ;; esac
          call_operator containers/start "{\"containers\": [
            {\"id\": \"$id\", \"script\": \"sh primes.sh\", \"env\": {\"PART\": $started}, \"label\": \"part/$started\"}]}" >/dev/null
          seen="$seen $id" started=$((started + 1))
        done
        for status in $(get_values exitStatus); do
          ended=$((ended + 1))
          [ "$status" = 0 ] || result=FAILED
        done
      done
      call_operator finish "{\"finalStatus\": \"$result\"}" >/dev/null
