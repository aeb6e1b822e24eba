"""A real SLURM with one node, in namespaces of its own: it sees only a loopback, and all of it ends together."""

import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
IS_AVAILABLE = all(map(shutil.which, PROGRAMS)) and os.geteuid() == 0
NUM_SLOTS = 6

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs={slots} RealMemory=100000 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=spare Nodes=localhost PriorityTier=1 GraceTime=300
"""
# Without a second address, getaddrinfo takes the machine to have no IPv4.
START = """
hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo
munged --force --key-file=munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid --log-file=$PWD/munge.log \
    --seed-file=$PWD/munge.seed
slurmctld -D & slurmd -D & wait
"""


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.5)
    return value


@dataclass
class Cluster:
    folder: Path
    pid: int

    def start(self, *command):
        """Start a command on the cluster's login node, in the current folder."""
        spaces = [f"--{name}=/proc/{self.pid}/ns/{name}" for name in ("net", "uts")]
        environment = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        arguments = ["nsenter", *spaces, *map(str, command)]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run(self, *command):
        return self.start(*command).communicate()[0].strip()

    def submit(self, name, command, *options):
        script = self.folder / f"{name}.sh"
        script.write_text(f"#!/bin/bash\nsrun {shlex.join(map(str, command))}\n")
        return self.run("sbatch", "--parsable", "--requeue", f"--output={self.folder / name}.log", *options, script)

    def show(self, job):
        words = self.run("scontrol", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)


@contextmanager
def slurm_cluster(folder):
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, slots=NUM_SLOTS))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")  # Only to be counted.
    (folder / "munge.key").write_bytes(os.urandom(64))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-ec", START]
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with (folder / "daemons.log").open("w") as log:
        daemons = subprocess.Popen(unshare, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        wait_for((folder / "slurmctld.pid").exists, 30)
        cluster = Cluster(folder, daemons.pid)
        wait_for(lambda: cluster.run("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield cluster
    finally:
        daemons.kill()
        daemons.wait()
