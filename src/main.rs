fn main() -> std::process::ExitCode {
    distlock::cli::main()
}
