apiVersion: v2
name: tollgate
description: Approvals and a sandbox for AI agents' tool calls
version: 0.1.0
appVersion: 0.1.0
# Workers run in user namespaces, which are on by default from this version.
kubeVersion: ">=1.33.0-0"
