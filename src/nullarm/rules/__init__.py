"""The four rules, as pure functions of receipts."""
