"""DeepSeek-V4's three kinds of attention."""
