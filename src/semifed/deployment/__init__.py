"""Real federations: the coordinator's command and the sites', and what they agree on."""
