#!/bin/sh
# Makes a cluster's certificate and Prefect's password, in a new folder: make-secrets.sh [FOLDER]
set -eu
folder=${1:-$(dirname "$0")/secrets}
umask 077
mkdir "$folder" "$folder/tls"
cd "$folder"

# Dask checks who signed a certificate, and not its host name, so one serves every machine.
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
# shellcheck disable=SC2086
{
    openssl req -x509 $key -days 825 -subj /CN=featcore-authority -keyout ca.key -out tls/ca.crt \
        -addext keyUsage=critical,keyCertSign
    openssl req -new $key -subj /CN=featcore -keyout tls/tls.key -out request.pem
} 2>/dev/null
printf 'basicConstraints=CA:FALSE\nauthorityKeyIdentifier=keyid\n' >extensions.txt
openssl x509 -req -in request.pem -CA tls/ca.crt -CAkey ca.key -set_serial 1 -days 825 -extfile extensions.txt \
    -out tls/tls.crt 2>/dev/null
rm ca.key request.pem extensions.txt

echo "PREFECT_API_AUTH_STRING=featcore:$(openssl rand -hex 24)" >./env
echo "The certificates are in $folder/tls, and Prefect's user and password in $folder/env"
