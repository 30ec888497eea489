"""Gets one RPC answered: channels to replicas, shared RPCs, and sending again after a failure."""
