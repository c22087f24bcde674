"""The operator's Hadoop RPC server. It only translates: the rules are in the ApplicationMasterService."""
