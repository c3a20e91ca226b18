mod as_root {
    use std::fs;
    use std::path::Path;

    use xtask::node::{BUSYBOX, HOST, Node};
    use xtask::process::output;

    #[test]
    #[ignore = "needs root and real servers: cargo xtask test"]
    fn a_node_runs_a_pod_and_leaves_nothing_behind() {
        let mounts = || fs::read_to_string("/proc/self/mountinfo").unwrap();
        let before = mounts();
        let node = Node::start().unwrap();
        let script = format!("nslookup -type=a {HOST}.svc.cluster.local; exec sleep 600");
        output(node.cluster.kubectl().args(["run", "a", "--image", BUSYBOX, "--", "sh", "-c", &script])).unwrap();
        let has_resolved = || node.log("default", "a").iter().any(|(_, line)| line == "Address: 10.88.0.1");
        node.kubelet().wait_until("the pod's answer", has_resolved).unwrap();

        let (processes, folder) = (node.sandbox.processes(), node.sandbox.folder().to_owned());
        let read = |process, file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
        assert!(processes.iter().any(|process| read(process, "comm") == "kubelet\n"));
        let cgroups = || {
            let name = format!("distlock-xtask-{}-*", std::process::id());
            let found = std::process::Command::new("find").args(["/sys/fs/cgroup", "-name", &name]).output();
            String::from_utf8(found.unwrap().stdout).unwrap()
        };
        assert_ne!(cgroups(), "");

        drop(node);
        assert!(processes.iter().all(|process| read(process, "cmdline").is_empty()));
        assert_eq!((cgroups(), mounts()), (String::new(), before));
        assert!(!Path::exists(&folder));
    }
}
