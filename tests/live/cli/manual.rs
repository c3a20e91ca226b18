//! Help, completions and the reference in docs/cli.md. These need no server.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use crate::harness::DISTLOCK;

const REFERENCE: &str = "\n## Reference\n\nGenerated from `--help`.\n";

fn output(command: &mut Command) -> String {
    let output = command.env_clear().output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_reference_matches_the_help() {
    let overview = output(Command::new(DISTLOCK).arg("--help"));
    let mut reference = format!("{REFERENCE}\n```text\n{overview}```\n");
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        let help = output(Command::new(DISTLOCK).args([name, "--help"]));
        let own: Vec<_> = help.trim_end().split("\n\n").filter(|part| !part.starts_with("Cluster:")).collect();
        reference += &format!("\n### {name}\n\n```text\n{}\n```\n", own.join("\n\n"));
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
    let generated = fs::read_to_string(path).unwrap().split_once(REFERENCE).unwrap().0.to_owned() + &reference;
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &generated).unwrap();
    }
    let way_out = "run `UPDATE_DOCS=1 cargo test --workspace --test live manual`";
    assert!(fs::read_to_string(path).unwrap() == generated, "{path} has drifted: {way_out}");
}

#[test]
fn as_a_plugin_it_shows_the_usage_that_was_typed() {
    let help = output(Command::new(DISTLOCK).arg0("/usr/local/bin/kubectl-distlock").args(["status", "--help"]));
    assert!(help.contains("Usage: kubectl distlock status"), "{help}");
}

#[test]
fn bash_completes_flags() {
    let script = "source <($0 completions bash); COMP_WORDS=(distlock release --as) COMP_CWORD=2
        _distlock distlock --as release; echo $COMPREPLY";
    assert_eq!(output(Command::new("/bin/bash").args(["--norc", "-c", script, DISTLOCK])), "--assume-stopped\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for words in [&["crds"][..], &["completions", "zsh"], &["--help"]] {
        let (_, writer) = std::io::pipe().unwrap();
        output(Command::new(DISTLOCK).args(words).stdout(writer));
    }
}

#[test]
fn install_replaces_a_copy_with_one_that_anybody_can_run() {
    let folder = xtask::scratch("install").unwrap();
    let copy = folder.path().join("distlock");
    fs::write(&copy, "old").unwrap();
    output(Command::new("/bin/sh").args(["-c", "umask 077; exec $0 install \"$1\"", DISTLOCK]).arg(folder.path()));
    assert_eq!(fs::metadata(&copy).unwrap().permissions().mode() & 0o777, 0o755);
    assert!(output(Command::new(copy).arg("--version")).starts_with("distlock "));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
