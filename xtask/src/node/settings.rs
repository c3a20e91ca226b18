//! The node's network, and the configuration files of its programs.

use std::path::Path;

use super::{BUSYBOX, HOST};
use crate::cluster::SERVICE_ADDRESS;

pub(super) const ADDRESS: &str = "10.88.0.1";

/// What the image does as a pod's first process.
pub(super) const PAUSE: &str = r#"CMD ["sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"]"#;

/// The kubelet tunes these machine-wide settings at its start, so it is given copies to tune.
const KERNEL_SETTINGS: &str = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
                               kernel/keys/root_maxkeys kernel/keys/root_maxbytes";

pub(super) fn machine_script() -> String {
    // A bridge with no hardware address of its own takes one of its ports', and so changes it as pods come and go.
    format!(
        "busybox ip link set lo up
        busybox ip link add pods type bridge
        busybox ip link set pods address 02:00:0a:58:00:01 up
        busybox ip addr add {ADDRESS}/16 dev pods
        busybox ip addr add {SERVICE_ADDRESS}/32 dev lo
        busybox ip route add default dev pods
        for setting in {KERNEL_SETTINGS}; do
            [ -e /proc/sys/$setting ] || continue
            copy=$(mktemp -p /run)
            cat /proc/sys/$setting >$copy
            mount --bind $copy /proc/sys/$setting
        done"
    )
}

/// Each file's name in `folder`, and its text.
pub(super) fn files(folder: &Path, network_plugins: &Path) -> [(&'static str, String); 5] {
    [
        ("pods.conflist", network()),
        ("containerd.toml", containerd(folder, network_plugins)),
        ("kubelet.yaml", kubelet()),
        ("Corefile", ". {\n  file zone\n}\n".into()),
        ("zone", format!(". 60 IN SOA dns. admin. 1 60 60 60 60\n{HOST}.svc.cluster.local. 60 IN A {ADDRESS}\n")),
    ]
}

fn network() -> String {
    format!(
        r#"{{"cniVersion": "0.4.0", "name": "pods", "plugins": [{{"type": "bridge", "bridge": "pods",
  "ipam": {{"type": "host-local", "routes": [{{"dst": "0.0.0.0/0"}}],
    "ranges": [[{{"subnet": "10.88.0.0/16", "rangeStart": "10.88.1.1", "gateway": "{ADDRESS}"}}]]}}}}]}}"#
    )
}

fn containerd(folder: &Path, network_plugins: &Path) -> String {
    format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{BUSYBOX}"
  disable_apparmor = true
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  cni = {{ bin_dir = {network_plugins:?}, conf_dir = {folder:?} }}
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/opt"
"#
    )
}

fn kubelet() -> String {
    format!(
        "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
enableServer: false
readOnlyPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
clusterDomain: cluster.local
clusterDNS: [{ADDRESS}]
resolvConf: ''
maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 500
imageGCHighThresholdPercent: 100
evictionHard: {{memory.available: 100Mi}}
volumeStatsAggPeriod: 2s
"
    )
}
