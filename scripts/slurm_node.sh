#!/usr/bin/env bash
# Runs a command beside a one-node Slurm, which ends with it. For tests; needs root and Debian's packages
# slurmctld, slurmd, slurm-client, munge and iproute2.
#
#     scripts/slurm_node.sh pytest tests/backends
#
# Everything runs in a network namespace that has only loopback, and keeps its state in a temporary folder.
# The node has two CPUs and two make-believe GPUs. The partition `urgent` pre-empts the default one.
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec unshare --net -- "$0" --inside "$@"
fi
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, the C library takes IPv4 to be off.

home=$(mktemp -d)
daemons=()
stop() {
    if scancel --user=root 2>/dev/null; then
        for _ in {1..100}; do [[ -n $(squeue --noheader) ]] && sleep 0.1 || break; done
    fi
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$home"
}
trap stop EXIT

chmod 755 "$home"
mkdir "$home/state" "$home/spool"
(umask 077 && head -c 128 /dev/urandom > "$home/munge.key")
export SLURM_CONF=$home/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
ReturnToService=2
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=main Nodes=node Default=YES
PartitionName=urgent Nodes=node PriorityTier=2
CONF
printf 'Name=gpu File=%s\n' /dev/zero /dev/full > "$home/gres.conf"

munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2> "$home/munged.log" &
daemons+=($!)
for _ in {1..100}; do [[ -S $home/munge.socket ]] && break || sleep 0.1; done
slurmctld -D -i > "$home/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N node > "$home/slurmd.log" 2>&1 &
daemons+=($!)

while ((SECONDS < 60)); do
    if [[ $(sinfo --noheader --partition=main --format=%T 2>/dev/null) == idle ]]; then
        NULLARM_TEST_SLURM=1 "$@"
        exit
    fi
    sleep 0.2
done
tail "$home"/*.log >&2
echo "Slurm did not start." >&2
exit 1
