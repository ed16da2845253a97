"""What is stored: the journal, receipts and outputs, and the frozen study."""
