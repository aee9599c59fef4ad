"""Clients on other machines, which come and go. Any link that carries bytes will do."""
