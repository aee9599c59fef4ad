"""The one client loop and the one server loop."""
