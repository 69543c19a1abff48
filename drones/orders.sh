# shellcheck shell=sh
# Fetches the drone's order and the daemon's pulse from the collector, and loosens the order when the pulse stops.
# It stands before launcher.sh, which calls fetch_order, follow_orders, may_leave_idle and print_order.
# shellcheck disable=SC2154,SC2329,SC2034,SC2015

draining=false routed_only=false screening=0 unsteered=false
gap='' gap_since=0 gap_ends_at=0 gap_cores=0
beat='' heard_at=0 asked_at=0 cycle=0 lease=0 poll=$ask_every patience=0

print_order() {
    printf 'ORDER_%s\n' "OverlayDraining = $draining" "OverlayRoutedOnly = $routed_only" \
        "OverlayUnsteered = $unsteered" "OverlayGapSince = $gap_since" "OverlayGapEndsAt = $gap_ends_at" \
        "OverlayGapCores = $gap_cores" "OverlayJobIsScreened = \$(OVERLAY_SCREEN_$screening)"
    [ -z "$gap" ] && echo 'ORDER_HAS_GAP = false' || echo 'ORDER_HAS_GAP = true'
}

# With a leading zero, a shell would read one as octal.
are_numbers() {
    for word; do
        case $word in '' | *[!0-9]* | 0?* | ????????????????*) return 1 ;; esac
    done
}

# When it began, when it ends and for how many cores. Only jobs that start from now on are its fillers.
set_gap() {
    if [ "$2" = 0 ]; then
        [ -z "$gap" ] || say "the gap is over"
        gap='' gap_since=0 gap_ends_at=0 gap_cores=0
    elif [ "$*" != "$gap" ]; then
        gap=$* gap_since=$(now) gap_ends_at=$2 gap_cores=$3
        say "a gap ends in $((gap_ends_at - gap_since))s"
    fi
}

# By an admin, which holds with or without the daemon.
is_paused() { [ "$gap_cores" = 999999 ]; }

fetch_order() {
    answer=$(ask_pool condor_status -subsystem OverlayOrder -constraint "Name == \"$name\" || Name == \"${name%%.*}\"" \
        -af Name 'int(OverlayBeat ?: (OverlayDrain ?: 0))' 'int(OverlayCycle ?: (OverlayRoutedOnly ?: 0))' \
        'OverlayLease ?: (OverlayGapBeganAt ?: 0)' 'OverlayPoll ?: (OverlayGapEndsAt ?: 0)' \
        'OverlayScreening ?: (OverlayGapCores ?: 0)' 2>/dev/null)
    asked_at=$(now) new_beat=$beat only=0 screen=0 ordered_gap='0 0 0'
    while read -r whose first second third fourth fifth; do
        if ! are_numbers "$first" "$second" "$third" "$fourth" "$fifth"; then
            continue
        elif [ "$whose" = "$name" ]; then
            [ "$first" = 0 ] || [ "$draining" = true ] || { say draining && draining=true; }
            only=$second ordered_gap="$third $fourth $fifth"
        elif [ "$whose" = "${name%%.*}" ]; then
            new_beat=$first cycle=$second lease=$third poll=$((fourth < ask_every ? fourth : ask_every))
            screen=$((fifth < 2 ? fifth : 2))
        fi
    done <<END
$answer
END
    # Without a new beat, an order may be stale, and the lack of one may mean that the collector has lost it.
    [ "$new_beat" != "$beat" ] || return 0
    [ "$unsteered" = false ] || say "the daemon is back"
    beat=$new_beat heard_at=$asked_at unsteered=false routed_only=false screening=$screen
    [ "$only" = 0 ] || routed_only=true
    # shellcheck disable=SC2086
    set_gap $ordered_gap
}

# A last look just before a gap ends spares the fillers of one that was withdrawn. After it, they must have gone
# before the next order can let them stay.
is_time_to_ask() {
    [ $((end - time)) -gt 10 ] || return
    [ "$time" -lt "$gap_ends_at" ] || [ "$time" -ge $((gap_ends_at + 5)) ] || return
    [ $((time - asked_at)) -ge "$poll" ] || { [ "$time" -ge $((gap_ends_at - 3)) ] && [ "$time" -lt "$gap_ends_at" ]; }
}

# HTCondor must not take the wait for a sign that the launcher has been killed.
be_patient() { [ "$patience" != 0 ] || patience=$((lease + 2 * ask_every + 2 * idle_exit)); }

# Each time that the rules loosen, the waiting jobs get a whole idle_exit to come.
follow_orders() {
    if is_time_to_ask; then
        fetch_order
        if [ -n "$beat" ] && [ "$unsteered" = false ] && [ $((asked_at - heard_at)) -ge "$lease" ]; then
            say "no word from the daemon for $((asked_at - heard_at))s: taking any job that fits"
            unsteered=true routed_only=false screening=0 busy_at=$asked_at
            be_patient
        fi
    fi
    [ "$unsteered" = true ] && [ -n "$gap" ] && ! is_paused || return 0
    # The job that it is kept for has had its chance: since the gap ended, or since the drone has been empty.
    grace=$((idle_exit < 10 ? 10 : idle_exit > 180 ? 180 : idle_exit))
    if [ "$time" -ge $((gap_ends_at + grace)) ] || [ $((time - busy_at)) -ge "$idle_exit" ]; then
        set_gap 0 0 0
        busy_at=$time
    fi
}

# Not if routes or orders may be keeping jobs away on behalf of a daemon that has died.
may_leave_idle() {
    if [ "$unsteered" = true ]; then
        [ -z "$gap" ] || is_paused
    elif [ -n "$beat" ] && { [ "$heard_at" -le "$busy_at" ] || [ $((time - heard_at)) -gt $((cycle + poll)) ]; }; then
        be_patient
        return 1
    fi
}
