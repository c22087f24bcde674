"""The protobuf messages that kyarn exchanges with Hadoop. After editing a `.proto` file, run `hack/protos`.

The files declare only the fields and methods that kyarn uses; the parser skips all other fields. Message names omit
Hadoop's suffix `Proto`. tests/unit/hadoop/test_messages.py compares them with the descriptors in Hadoop's jars.
"""
