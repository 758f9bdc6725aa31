"""The translation server: an HTTP gateway, and the replicas that it sends its work to."""
