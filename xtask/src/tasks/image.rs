//! `cargo xtask image`.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use xtask::image::{Builder, CARGO_ARGS};
use xtask::process::die_with_this_thread;
use xtask::sandbox::Sandbox;

const NAME: &str = "localhost/distlock:latest";
const LIMIT_MB: f64 = 30.0;

pub fn run() -> Result<()> {
    let sandbox = Sandbox::start()?;
    let mut cargo = super::cargo(CARGO_ARGS[0]);
    die_with_this_thread(cargo.args(&CARGO_ARGS[1..]), Signal::SIGKILL);
    ensure!(cargo.status().context("cannot run cargo")?.success(), "distlock did not build");

    let own_path = env::current_exe()?;
    let release = own_path.ancestors().nth(2).context("xtask is not in a target folder")?.join("release");
    let builder = Builder(&sandbox);
    builder.distlock(NAME, &super::workspace(), &release.join("distlock"))?;
    let archive = release.join("distlock-image.tar");
    let megabytes = fs::copy(builder.export(NAME)?, &archive)? as f64 / 1e6;
    println!("{NAME} is {megabytes:.1} MB uncompressed: {}", archive.display());
    println!("This machine's Rust toolchain and CA roots stood in for those of the Dockerfile's builder image.");
    ensure!(megabytes < LIMIT_MB, "the image must stay under {LIMIT_MB} MB");
    Ok(())
}
