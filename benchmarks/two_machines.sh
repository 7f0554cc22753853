#!/usr/bin/env bash
# Trains in two network namespaces with separate folders, cuts their link at the first checkpoint,
# and resumes. It needs root, and GNU time. Each machine has WORKERS workers: by default, one.
#
#     WORKERS=2 benchmarks/two_machines.sh ratings.csv --model bayes --checkpoint-every 2
set -uo pipefail
export OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1
data=$1; shift
home=$(mktemp -d)
trap 'ip netns del starcast0; ip netns del starcast1; rm -r "$home"' EXIT

ip link add link0 type veth peer name link1
for n in 0 1; do
    mkdir "$home/$n" && cp "$data" "$home/$n/data.csv"
    ip netns add "starcast$n"
    ip link set "link$n" netns "starcast$n"
    ip -n "starcast$n" address add "192.0.2.$((n + 1))/24" dev "link$n"
    ip -n "starcast$n" link set lo up
    ip -n "starcast$n" link set "link$n" up
done

start() {
    for n in 0 1; do
        (
            cd "$home/$n" && GLOO_SOCKET_IFNAME=link$n ip netns exec "starcast$n" \
                time -f 'Peak of a worker: %M KiB' torchrun --nnodes 2 --node-rank "$n" \
                --nproc-per-node "${WORKERS:-1}" --master-addr 192.0.2.1 \
                -m starcast train data.csv "$@" --threads 1 --resume -o model.starcast 2>log
            echo "Machine $n ended with status $? after $SECONDS s:"
            grep -E '^(Error|Found|Trained|Peak)' log
        ) &
    done
}

start "$@"
until compgen -G "$home/0/*.checkpoint/*-state" >/dev/null || [[ -z $(jobs -r) ]]; do sleep 1; done
echo "Cutting the link after $SECONDS s."
ip -n starcast1 link set link1 down
wait
ip -n starcast1 link set link1 up
start "$@"
wait
ls "$home"/?
