#!/bin/sh
# The command of the image that stands in for PostgreSQL's own. It takes the same two variables and the same folder.
set -eu
export PGDATA=/var/lib/postgresql/data

# MD5, because SCRAM takes a debug build too long on an emulated processor.
if [ ! -e $PGDATA/PG_VERSION ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --no-sync --encoding UTF8 --auth md5 --username "$POSTGRES_USER" --pwfile /tmp/password
    echo "create database $POSTGRES_USER" | postgres --single postgres
    echo 'host all all all md5' >>$PGDATA/pg_hba.conf
fi
exec postgres -c 'listen_addresses=*'
