//! Running the manual's commands as they are written.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use xtask::{process::output, programs::Program};

use super::{Contender, DISTLOCK, Site, poll};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Commands that change nothing, and so may be repeated until the cluster has caught up.
const QUERIES: [&str; 2] = ["kubectl get ", "distlock status"];

/// A page's text, by its path in the repository.
pub fn page(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// A page's code blocks in this language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The commands of a page's `console` blocks, each with the output that is shown for it.
pub fn transcript(page: &str) -> Vec<(String, String)> {
    let text = format!("\n{}", blocks(page, "console").concat());
    let steps = text.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, "")));
    steps.map(|(command, shown)| (command.to_owned(), shown.to_owned())).collect()
}

/// Whether a page that shows `shown` describes what was printed.
///
/// A line `...` stands for any lines. Times, tokens and generated names differ from run to run, so a word with a digit
/// stands for any word, unless it is a number of up to three digits.
pub fn fits(shown: &str, printed: &str) -> bool {
    fn word_fits(shown: &str, printed: &str) -> bool {
        let digits = shown.chars().filter(char::is_ascii_digit).count();
        shown == printed || digits > 3 || (digits > 0 && digits < shown.len())
    }
    fn lines_fit(shown: &[Vec<&str>], printed: &[Vec<&str>]) -> bool {
        let Some((line, rest)) = shown.split_first() else { return printed.is_empty() };
        if *line == ["..."] {
            return (0..=printed.len()).any(|skipped| lines_fit(rest, &printed[skipped..]));
        }
        printed.split_first().is_some_and(|(other, others)| {
            line.len() == other.len()
                && line.iter().zip(other).all(|(shown, printed)| word_fits(shown, printed))
                && lines_fit(rest, others)
        })
    }
    fn words(text: &str) -> Vec<Vec<&str>> {
        text.trim().lines().map(|line| line.split_whitespace().collect()).collect()
    }
    lines_fit(&words(shown), &words(printed))
}

/// The first `sh` block after a heading of a page under docs/.
pub fn commands(name: &str, heading: &str) -> String {
    let text = page(&format!("docs/{name}"));
    let Some((_, section)) = text.split_once(&format!("# {heading}\n")) else { panic!("{name} lacks {heading}") };
    blocks(section, "sh")[0].to_owned()
}

impl Site<'_> {
    /// A reader's shell, which stops at a failure. The programs are on `PATH`, and the context names this namespace.
    pub fn shell(&self, script: &str) -> Command {
        let kubeconfig = self.folder.path().join("readers-kubeconfig");
        if !kubeconfig.exists() {
            fs::copy(self.cluster.kubeconfig(), &kubeconfig).unwrap();
            let mut enter = self.cluster.kubectl();
            enter.env("KUBECONFIG", &kubeconfig).args(["config", "set-context", "--current"]);
            output(enter.arg(format!("--namespace={}", self.namespace))).unwrap();
        }
        let mut programs = vec![PathBuf::from(DISTLOCK)];
        programs.extend([Program::Kubectl, Program::Jq, Program::Python].map(|program| program.path().unwrap()));
        let mut folders: Vec<_> = programs.iter().map(|program| program.parent().unwrap().to_owned()).collect();
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        let mut command = Command::new("sh");
        self.cluster.aim(&mut command);
        command.env("PATH", env::join_paths(folders).unwrap()).env("KUBECONFIG", kubeconfig);
        command.env("HOME", self.folder.path()).current_dir(&self.folder).args(["-ec", script]);
        command
    }

    /// Types a page's `console` blocks in order, from the top of the repository, and checks the output that they show.
    ///
    /// A command must succeed, unless the next one is `echo $?`. One that ends in `&` must end before the page does, and
    /// what it prints later must be in one of the page's `text` blocks.
    pub fn follow(&self, page: &str) {
        let steps = transcript(page);
        assert!(!steps.is_empty(), "the page has no console block");
        let (mut in_background, mut exit_code) = (Vec::new(), 0);
        for (command, shown) in &steps {
            if command == "echo $?" {
                assert_eq!(shown.trim(), std::mem::take(&mut exit_code).to_string());
                continue;
            }
            assert_eq!(exit_code, 0, "the command before `{command}` failed");
            match command.strip_suffix(" &") {
                Some(command) => in_background.push((self.type_in_background(command, shown), shown)),
                None => exit_code = self.type_and_wait(command, shown),
            }
        }
        assert_eq!(exit_code, 0, "the last command failed");

        for (mut process, shown) in in_background {
            process.status();
            let printed = self.as_in_the_manual(&process);
            let later = printed.lines().skip(shown.trim().lines().count()).collect::<Vec<_>>().join("\n");
            let is_shown = later.is_empty() || blocks(page, "text").iter().any(|block| fits(block, &later));
            assert!(is_shown, "the page does not show this output:\n{later}");
        }
    }

    fn type_in(&self, command: &str) -> Contender {
        self.spawn(self.shell(&format!("exec 2>&1; {command}")).current_dir(ROOT))
    }

    fn type_in_background(&self, command: &str, shown: &str) -> Contender {
        let process = self.type_in(&format!("exec {command}"));
        let has_printed = poll(|| fits(shown, &self.as_in_the_manual(&process)).then_some(())).is_some();
        assert!(has_printed, "`{command}` printed:\n{}", process.stdout());
        process
    }

    fn type_and_wait(&self, command: &str, shown: &str) -> i32 {
        let is_query = QUERIES.iter().any(|query| command.starts_with(query));
        let mut printed = String::new();
        let exit_code = poll(|| {
            let mut process = self.type_in(command);
            let exit_code = process.exit_code();
            printed = self.as_in_the_manual(&process);
            (!is_query || fits(shown, &printed)).then_some(exit_code)
        });
        assert!(fits(shown, &printed), "`{command}` printed:\n{printed}");
        exit_code.unwrap()
    }

    /// A process's output as a reader would see it, whose namespace is `default`.
    fn as_in_the_manual(&self, process: &Contender) -> String {
        process.stdout().replace(&self.namespace, "default")
    }
}
