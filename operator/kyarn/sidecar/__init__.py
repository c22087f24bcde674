"""The NodeManager: it runs beside the user's container in every pod."""
