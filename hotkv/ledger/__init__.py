"""Money, prices, accounts and budgets: every figure that HotKV reports is a view of these books."""
