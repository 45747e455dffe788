"""What a corpus says about a tokenizer: figures, and the page that shows them."""
