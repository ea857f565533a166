# What each case measures. Part of `run`.
# shellcheck shell=bash disable=SC2034,SC2154

side_by_side=(
    sqlite-mixed sqlite-ingest sqlite-drain postgres-mixed postgres-ingest postgres-drain
    sqlite-http postgres-http lone-ack idle-pickup verify-small limit-memory limit-redis
)

# A peer takes part where it is the best or near it.
run_case() {
    local busy=(--senders 64 --seconds 5) flood=(--senders 256 --seconds 20)
    case $1 in
    sqlite-mixed) race "$1" rate effectum sqlite mixed "${busy[@]}" ;;
    sqlite-ingest) race "$1" rate effectum sqlite ingest "${flood[@]}" ;;
    sqlite-drain) race "$1" rate effectum sqlite drain --backlog 100000 ;;
    sqlite-http) race "$1" rate effectum sqlite http "${busy[@]}" ;;
    postgres-mixed)
        race "$1" rate 'pgmq riverqueue apalis-postgres graphile_worker' postgres mixed "${busy[@]}"
        ;;
    postgres-ingest) race "$1" rate insert postgres ingest "${flood[@]}" ;;
    postgres-drain) race "$1" rate 'pgmq graphile_worker' postgres drain --backlog 100000 ;;
    postgres-http) race "$1" rate 'pgmq riverqueue' postgres http "${busy[@]}" ;;
    lone-ack) worse_of_both "$1" 'insert pgmq' ingest --senders 1 --seconds 1 ;;
    idle-pickup) worse_of_both "$1" 'apalis-postgres graphile_worker' pickup --seconds 2 ;;
    verify-small) race "$1" rate webhook-verify verify ;;
    limit-*) "$bin/limit" "$1" ;;
    wide) wide ;;
    footprint)
        alone footprint footprint --senders 256 --seconds 10 --backlog 200000
        alone footprint-slow-handlers footprint --senders 256 --backlog 200000 --handler wait
        alone idle idle --seconds 10
        ;;
    fairness)
        for crowd in source tenant key; do
            alone "behind-$crowd" fairness "$crowd" --backlog 100000
        done
        ;;
    scale) run_case scale=500000 ;;
    scale=*) alone scale scale --senders 256 --seconds 5 --backlog "${1#*=}" ;;
    soak) run_case soak=600 ;;
    soak=*)
        local databases=("${BENCH_DATABASES:-postgres}")
        alone soak soak --seconds "${1#*=}"
        ;;
    esac
}

# The median latency on whichever database we do worse: CASE 'POSTGRES PEER...' WORKLOAD [OPTION...]
worse_of_both() {
    local database peers
    for database in "${databases[@]}"; do
        [[ $database == sqlite ]] && peers=effectum || peers=$2
        race "$1" p50_ms "$peers" "$database" "${@:3}"
    done | sort -t $'\t' -k 5,5g | sed -n 1p
}

wide() {
    alone plain mixed
    alone 200-bytes mixed --body-bytes 200
    alone 1-mebibyte mixed --body-bytes 1048576
    alone half-duplicates mixed --duplicates 0.5
    alone batches-of-100 mixed --batch 100 --body-bytes 51200
    alone 1000-ordering-keys mixed --order-keys 1000
    alone 1000-tenants mixed --tenants 1000
    alone transaction mixed --handler transaction
    alone once mixed --handler once
    alone axum http
    alone actix actix
    alone idempotency-key guard
    alone outbound outbound
    alone replay replay --backlog 50000
    alone prune prune --backlog 50000
}
