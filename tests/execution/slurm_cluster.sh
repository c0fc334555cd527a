#!/usr/bin/env bash
# A two-node Slurm cluster in network namespaces of its own, from Debian's slurm-wlm, munge and iproute2.
#
#   sudo tests/execution/slurm_cluster.sh FOLDER
#
# Once the nodes are up it prints the head node's namespace. Run clients there:
#
#   SLURM_CONF=FOLDER/slurm.conf ip netns exec NAMESPACE sinfo
#
# When its standard input closes, it removes the namespaces and all that runs in them.
set -euo pipefail

folder=$(realpath "$1")
head=dabench-$$-head
made=()

remove() {
  for space in "${made[@]}"; do
    ip netns pids "$space" | xargs -r kill -KILL 2>/dev/null || true
    ip netns delete "$space"
  done
}
trap remove EXIT

make_namespace() {
  ip netns add "$1"
  made+=("$1")
  ip -n "$1" link set lo up
}

make_namespace "$head"
ip -n "$head" link add switch type bridge
ip -n "$head" address add 10.77.0.100/24 dev switch
ip -n "$head" link set switch up
for n in 1 2; do
  node=dabench-$$-node$n
  make_namespace "$node"
  ip -n "$head" link add "port$n" type veth peer name eth0 netns "$node"
  ip -n "$head" link set "port$n" master switch up
  ip -n "$node" address add "10.77.0.$n/24" dev eth0
  ip -n "$node" link set eth0 up
  mkdir -p "$folder/node$n"
done

mkdir -p "$folder/state"
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONFIG
ClusterName=dabench
SlurmctldHost=$(hostname -s)(10.77.0.100)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmdSpoolDir=$folder/%n
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
NodeName=node1 NodeAddr=10.77.0.1 CPUs=1
NodeName=node2 NodeAddr=10.77.0.2 CPUs=1
PartitionName=work Nodes=node[1-2] Default=YES MaxTime=60 State=UP
CONFIG
# No cgroup is used, but slurmd would look for their version, and `ip netns exec` shows it none.
echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"

# start NAMESPACE LOG COMMAND...
start() { ip netns exec "$1" "${@:3}" </dev/null >"$folder/$2.log" 2>&1 & }

wait_for() {
  for _ in $(seq 120); do
    "$@" && return
    sleep 0.25
  done
  tail -n 20 "$folder"/*.log >&2
  return 1
}

nodes_are_idle() { [ "$(ip netns exec "$head" sinfo --noheader --states=idle --format=%D)" = 2 ]; }

mungekey --create --force --keyfile="$folder/munge.key"
start "$head" munged munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
  --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed"
wait_for test -S "$folder/munge.socket"
start "$head" slurmctld slurmctld -D
for n in 1 2; do
  start "dabench-$$-node$n" "node$n" slurmd -D -N "node$n"
done
wait_for nodes_are_idle
disown -a

echo "$head"
cat >/dev/null
