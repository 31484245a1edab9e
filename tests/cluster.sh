#!/usr/bin/env bash
# Runs a command beside a one-node Slurm, or ready for a local Ray: cluster.sh slurm|ray FOLDER COMMAND...
# It must be started in new network and process namespaces, so that nothing can get out or stay behind.
set -euo pipefail
engine=$1 state=$2
shift 2

[ -z "$(ip -o link show up)" ] || { echo "not in a network namespace of its own" >&2; exit 99; }
[ $$ = 1 ] || { echo "not in a process namespace of its own" >&2; exit 99; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost

if [ "$engine" = ray ]; then
  # Without this file Ray asks cloud providers' addresses where it is.
  export HOME=$state RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=$state
  echo '{}' > "$HOME/ray_bootstrap_config.yaml"
else
  head -c 1024 /dev/urandom > "$state/munge.key"
  chmod 600 "$state/munge.key"
  munged --force --key-file="$state/munge.key" --socket="$state/munge" --pid-file="$state/munge.pid" \
    --log-file="$state/munge.log" --seed-file="$state/munge.seed"
  export SLURM_CONF=$state/slurm.conf
  cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES
CONF
  slurmctld
  slurmd
  timeout 60 bash -c 'until [ "$(sinfo -h -o %t 2> /dev/null)" = idle ]; do sleep 0.2; done'
fi
"$@"
