apiVersion: v2
name: muxd
description: A shared muxd, which lets each caller read only what the API server would.
version: 0.1.0
appVersion: "0.1.0"
