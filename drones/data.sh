# shellcheck shell=sh
# Gives HTCondor the transfer plug-in for root://, if the worker has an xrdcp that runs.
# It stands before launcher.sh at a site with `data`, after the variable xrdcp and the function print_plugin.
# shellcheck disable=SC2154,SC2329,SC2015,SC2034

has_xrootd=false

install_plugin() {
    if found=$(command -v "$xrdcp") && command -v awk >/dev/null && limited "$found" --version >/dev/null 2>&1; then
        {
            echo '#!/bin/sh'
            printf '%s\n' "xrdcp=$found" "chirp=$libexec/condor_chirp" | sed "s/'/'\\\\''/g; s/=/='/; s/\$/'/"
            print_plugin
        } >xrootd_plugin && chmod 755 xrootd_plugin || fail "cannot write in $home"
        has_xrootd=true
    else
        lacks "a way to move root:// files: $xrdcp or awk does not run. See data.xrdcp"
    fi
}
