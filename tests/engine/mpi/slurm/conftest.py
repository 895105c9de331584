"""A real Slurm with two nodes. It needs the private namespaces that `.ci/cluster slurm` makes."""

import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from support import wait_for

NODES = {"node1": 6821, "node2": 6822}
# Jobs in the partition "urgent" pre-empt the others.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{nodes}
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


@pytest.fixture(scope="session", autouse=True)
def _daemons(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run .ci/cluster slurm"
    folder = tmp_path_factory.mktemp("slurm")
    nodes = "\n".join(
        f"NodeName={name} NodeAddr=127.0.0.1 Port={port} CPUs=32" for name, port in NODES.items()
    )
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, nodes=nodes))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    with ExitStack() as stack:
        for command in [["slurmctld-wlm"], *(["slurmd-wlm", "-N", name] for name in NODES)]:
            daemon = stack.enter_context(
                subprocess.Popen([*command, "-D"], stderr=subprocess.DEVNULL)
            )
            stack.callback(daemon.kill)
        wait_for(lambda: subprocess.getoutput("sinfo -h -p normal -o '%D %t'") == "2 idle")
        yield
