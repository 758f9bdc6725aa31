"""One wrapper over the Hugging Face translation families."""
