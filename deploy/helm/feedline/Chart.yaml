apiVersion: v2
name: feedline
description: Input pipelines for ML training, as a service
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
