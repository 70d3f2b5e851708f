"""gRPC's Python clients, below the app's interceptors and above the C core."""
