# For Docker 28 or later with cgroup v2, where the kernel can then enforce each session's limits. docs/deploy.md has more.
services:
  tollgate:
    security_opt:
      - writable-cgroups=true
