# shellcheck shell=sh
# HTCondor's transfer plug-in for root:// and roots://. Needs xrdcp and awk.
#
# data.sh puts these before it: xrdcp, chirp, redirectors (as HOST:PORT) and nearby (as URLs), the last two with blanks.
# shellcheck disable=SC2154,SC2015

set -f
export LC_ALL=C
upload='' infile='' outfile=''
while [ $# -gt 0 ]; do
    case $1 in
        -classad)
            printf '%s\n' 'MultipleFileSupport = true' 'PluginVersion = "1"' 'PluginType = "FileTransfer"' \
                'SupportedMethods = "root,roots"'
            exit 0
            ;;
        -infile) infile=$2 && shift ;;
        -outfile) outfile=$2 && shift ;;
        -upload) upload=yes ;;
    esac
    shift
done
cd -P "$(dirname "$infile")" && rm -f "$outfile" || exit 1

# Two lines for each ad: its URL, and its file. A control character in either becomes \001.
requests() {
    awk '{
        for (at = 1; at <= length($0); at++) {
            c = substr($0, at, 1)
            if (quoted && c == "\"") { quoted = 0; if (depth == 1) ad[tolower(key)] = text; key = "" }
            else if (quoted) {
                if (c == "\\" && (c = substr($0, ++at, 1)) ~ /[0-3]/) {
                    code = c * 64 + substr($0, at + 1, 1) * 8 + substr($0, at + 2, 1); at += 2
                    c = sprintf("%c", code < 32 ? 1 : code)
                } else if (substr($0, at - 1, 1) == "\\" && at > plain && c ~ /[abfnrtv]/) c = "\001"
                if (c == "\\") plain = at + 1
                text = text c
            }
            else if (c == "\"") { quoted = 1; text = "" }
            else if (c ~ /[A-Za-z]/) key = key c
            else if (c == ";") key = ""
            else if (c == "[") { depth++; key = "" }
            else if (c == "]" && --depth == 0) {
                if (ad["url"] != "") print ad["url"] "\n" ad["localfilename"]
                split("", ad)
            }
        }
    }' "$infile"
}

quoted() { printf '"%s"' "$(printf %s "$1" | tr '\001-\037' ' ' | sed 's/eyJ[A-Za-z0-9_.-]\{20,\}/[token]/g; s/[\\"]/\\&/g')"; }

# A job in a container could leave a link to a file that only we can see.
is_the_jobs() {
    real=$(readlink -f -- "$1") && [ -e "$real" ] && [ "${real#"$PWD"/}" != "$real" ]
}

# The one that the URL names, or that scitokens_file does, or the only one from the pool's credd.
find_token() {
    creds=${_CONDOR_CREDS:-.condor_creds} token_file=''
    if [ -n "$1" ]; then
        token_file=$creds/$(printf %s "$1" | tr . _).use
    elif named=$(sed -n 's/^ScitokensFile = "\(.*\)"$/\1/p' "${_CONDOR_JOB_AD:-.job.ad}" 2>/dev/null) && [ -n "$named" ]; then
        token_file=./${named##*/}
    elif [ -e "$creds/scitokens.use" ]; then
        token_file=$creds/scitokens.use
    else
        set +f && set -- "$creds"/*.use && set -f
        [ $# != 1 ] || [ ! -e "$1" ] || token_file=$1
    fi
    BEARER_TOKEN='' XrdSecPROTOCOL=$proxy
    [ -n "$token_file" ] || return 0
    is_the_jobs "$token_file" || return
    BEARER_TOKEN=$(tr -d ' \t\r\n\357\273\277' <"$token_file" | sed 's/.*"access_token":"\([^"]*\)".*/\1/')
    XrdSecPROTOCOL=ztn,$proxy
    [ -n "$BEARER_TOKEN" ]
}

# Only its log tells where xrdcp was sent, and a line of that can land in the middle of the error. Sets `server` and `cause`.
copy() {
    said=$({ { "$xrdcp" --nopbar "$@" 2>&1 >&3; printf '\nstatus %s\n' "$?"; } | awk '
        match($0, /successfully opened at [^,]*/) { server = substr($0, RSTART + 23, RLENGTH - 23); sub(/.*@/, "", server) }
        /^status / { status = $2; next }
        { sub(/\[[0-9]+-[0-9]+-[0-9]+ [0-9:.]+ .*/, ""); sub(/^Run: /, ""); if ($0 != "") cause = cause " " $0 }
        END { gsub(/[^]A-Za-z0-9:._[-]/, "", server); print status " " server " " substr(cause, 2, 400) }'; })
    status=${said%% *} said=${said#* }
    server=${said%% *} cause=${said#* }
    [ "$status" = 0 ]
}

fetch() {
    read -r began _ </proc/uptime
    copy "$1" - 3>"$file" </dev/null
}

# A file of the federation is looked for nearby first. A server that does not answer is not asked again.
download() {
    case " $redirectors " in *" $host "*) tried=$nearby ;; *) tried='' ;; esac
    for near in $tried; do
        case $down in *" $near "*) continue ;; esac
        [ "$scheme" = root ] && through=$near || through=roots://${near#*://}
        export XRD_CONNECTIONWINDOW=10 XRD_CONNECTIONRETRY=1 XRD_REQUESTTIMEOUT=60 XRD_STREAMTIMEOUT=30
        fetch "$through/$path" && return
        case $cause in *'Server responded'*) ;; *) down="$down $near " ;; esac
    done
    be_patient
    fetch "$scheme://$host/$path" || { rm -f -- "$file" && false; }
}

be_patient() { export XRD_CONNECTIONWINDOW=20 XRD_CONNECTIONRETRY=2 XRD_REQUESTTIMEOUT=600 XRD_STREAMTIMEOUT=60; }

move() {
    scheme=${url%%://*} rest=${url#*://} server='' cause='' cure='' service='' status=''
    case $scheme in *+*) service=${scheme%+*} ;; esac
    scheme=$(printf %s "${scheme##*+}" | tr '[:upper:]' '[:lower:]')
    host=$(printf %s "${rest%%/*}" | tr '[:upper:]' '[:lower:]') path=${rest#*/}
    case $host in *\] | *[!0-9]) host=$host:1094 ;; *:*) ;; *) host=$host:1094 ;; esac
    path=/${path#/}
    case $scheme/$host/$url$file in
        *"$(printf '\001')"*) cause='its name holds a control character' cure='Rename it' ;;
        root/[a-z0-9[]*://*/?* | roots/[a-z0-9[]*://*/?*) ;;
        *) cause='not the URL of a file' cure='Write it like root://host//folder/file' ;;
    esac
    case $upload:$url in :*/) cause='it is a folder' cure='Name each of its files' ;; esac
    [ -z "$cause" ] || return
    if ! find_token "$service"; then
        cause="the job's token ${token_file##*/} is missing or empty"
        cure='List the scitokens_file in transfer_input_files too, or the service in use_oauth_services'
        return 1
    elif [ -z "$upload" ]; then
        download && return
    elif ! is_the_jobs "$file"; then
        cause="the job has made no file ${file##*/} in its own folder" cure='See its error output'
        return 1
    else
        read -r began _ </proc/uptime
        be_patient
        [ -d "$file" ] || copy --force --path --posc - "$scheme://$host/$path" <"$file" 3>/dev/null && return
    fi
    case $cause in
        *'[3011]'*) cure='Check the path' ;;
        *'[3016]'*) cure='Name each of its files' ;;
        *'[3010]'* | *'[3030]'* | *Auth*)
            cure="Check that the job's token is still valid and covers this path"
            [ -n "$BEARER_TOKEN" ] || cure='The job has no token: give it one with scitokens_file'
            ;;
        *) cure='Release the job once the storage works' ;;
    esac
    [ -n "$status" ] || cause="the worker cannot open ${file##*/}" cure='Release the job to try again'
    cause=${cause:-xrdcp ended with status $status}
    return 1
}

report() {
    printf '[ TransferSuccess = %s; TransferUrl = %s; TransferFileName = %s; TransferProtocol = "root"; ' \
        "$1" "$(quoted "${url%%\?*}")" "$(quoted "${file##*/}")"
    printf 'TransferType = "%s"; TransferStartTime = %s; TransferEndTime = %s; %s ]\n' \
        "$([ -n "$upload" ] && echo upload || echo download)" "$started" "$(date +%s)" "$2"
}

# For `condor_history` and the daemon. HTCondor itself keeps only the sum of the bytes.
tell_reads() {
    [ -z "$upload" ] && [ -n "$reads" ] || return 0
    sums=$(printf '%s\n' "$reads" | tr , '\n' | awk 'NF == 3 { files[$1]++; size[$1] += $2; took[$1] += $3 }
        END { for (at in files) if (n++ < 8) printf "%s%s %d %.0f %.2f", (n > 1 ? "," : ""), at, files[at], size[at], took[at] }')
    _CONDOR_CHIRP_CONFIG=$PWD/.chirp.config timeout 20 "$chirp" set_job_attr_delayed ChirpOverlayReads "\"$sums\""
}

# Whatever credentials the drone was started with are not the job's.
proxy=unix down='' reads='' failed=0
[ -n "${X509_USER_PROXY:-}" ] && is_the_jobs "$X509_USER_PROXY" && proxy=gsi,unix
unset BEARER_TOKEN_FILE XRD_LOGFILE XRD_LOGMASK
export BEARER_TOKEN XrdSecPROTOCOL XRD_LOGLEVEL=Debug XRD_METALINKPROCESSING=0
while IFS= read -r url && IFS= read -r file; do
    started=$(date +%s)
    if move; then
        read -r ended _ </proc/uptime
        size=0 took=$(awk "BEGIN { print $ended - $began }")
        [ -d "$file" ] || size=$(($(wc -c <"$file")))
        reads="$reads,${server:=$host} $size $took"
        report true "TransferTotalBytes = $size; TransferFileBytes = $size; ConnectionTimeSeconds = $took; TransferHostName = $(quoted "$server")"
    else
        failed=1
        [ -n "$upload" ] && verb='write' || verb='read'
        cause=$(printf %s "$cause" | sed 's/authz=[^ &]*/authz=[token]/g; s/ *([a-z]*)$//; s/[. ]*$//')
        report false "TransferError = $(quoted "cannot $verb ${url%%\?*}: $cause. $cure")"
        # The job cannot start, but any result that can be saved should be.
        [ -n "$upload" ] || break
    fi
done >"$outfile" <<END
$(requests)
END
tell_reads >/dev/null 2>&1
exit "$failed"
