//! A wall clock that can be set wrong, even under a running process.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicI32, Ordering},
};

use k8s_openapi::jiff::Timestamp;

pub struct Clock {
    file: PathBuf,
    seconds_ahead: AtomicI32,
}

impl Clock {
    pub fn new(file: PathBuf) -> Self {
        let clock = Self { file, seconds_ahead: AtomicI32::new(0) };
        clock.set(0);
        clock
    }

    /// Running processes see it within two seconds.
    pub fn set(&self, seconds_ahead: i32) {
        let draft = self.file.with_extension("draft");
        fs::write(&draft, format!("{seconds_ahead:+}\n")).unwrap();
        fs::rename(draft, &self.file).unwrap();
        self.seconds_ahead.store(seconds_ahead, Ordering::Relaxed);
    }

    pub fn is_right(&self) -> bool {
        self.seconds_ahead.load(Ordering::Relaxed) == 0
    }

    pub fn milliseconds(&self) -> i64 {
        Timestamp::now().as_millisecond() + i64::from(self.seconds_ahead.load(Ordering::Relaxed)) * 1000
    }

    pub fn impose_on(&self, command: &mut Command) {
        command.env("LD_PRELOAD", xtask::programs::libfaketime().unwrap()).env("FAKETIME_TIMESTAMP_FILE", &self.file);
        command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }
}

/// Removes what libfaketime would leave if this process were killed.
pub fn sweep_after(pid: u32) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        _ = fs::remove_file(format!("/dev/shm/{name}_{pid}"));
    }
}
