# For hosts with AppArmor, where Docker's own profile refuses the sandbox's mounts. docs/deploy.md has the commands.
services:
  tollgate:
    security_opt:
      - apparmor=tollgate-container
