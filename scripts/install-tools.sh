#!/bin/sh
# Installs the programs that the tests run. Only Redis is required: a test that lacks another says so and skips.
set -eu
mkdir -p .tools
has() { command -v "$1" >/dev/null; }
apt() {
    has apt-get || return 1
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -n "$conda" ]; then
    create() { name=$1; shift; "$conda" create --quiet --yes --override-channels -c conda-forge -p "$PWD/.tools/$name" "$@" >/dev/null; }
    mkdir -p .tools/bin
    for package in redis-server valkey-server docker-compose seaweedfs nginx; do
        create "$package" "$package" || echo "Could not install $package from conda-forge." >&2
    done
    for program in redis-server/bin/redis-server redis-server/bin/redis-cli valkey-server/bin/valkey-server \
        docker-compose/bin/docker-compose seaweedfs/bin/weed nginx/sbin/nginx; do
        if [ -x ".tools/$program" ]; then ln -sf "../$program" .tools/bin/; fi
    done
fi
if [ ! -x .tools/bin/redis-server ] && ! has redis-server; then
    if has brew; then brew install redis; else apt redis-server; fi
fi
has chromium || has google-chrome || apt chromium || echo "Could not install Chromium." >&2
has prometheus || apt prometheus || echo "Could not install Prometheus." >&2
