"""`asd-edge report`: one HTML file that summarises a period of several gateways' histories."""
