//! A cell's `sudo`, which gives no rights. The session owns its image's files already, so all that package managers
//! need is to believe that they are root.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::emulation::SUDO_MARK;
use crate::plan::{INSIDE_ID, USER_NAME};
use crate::seccomp::{Filter, Group};

const USAGE: &str = "usage: sudo [-u USER] [-D FOLDER] [-i | -s] [NAME=VALUE...] COMMAND [ARGUMENT...]";
const READ_ONLY: &str = "sudo: the system is read-only for this call. Only a call that asks for no wider rights, in a \
                         session that may write, can change it or see what was installed.";
/// The options that take a value, by letter and by name.
const VALUED: [(char, &str); 8] = [
    ('u', "user"),
    ('D', "chdir"),
    ('g', "group"),
    ('p', "prompt"),
    ('h', "host"),
    ('C', "close-from"),
    ('T', "command-timeout"),
    ('U', "other-user"),
];
/// The options that take none. Most are about passwords and variables, and change nothing here.
const SWITCHES: [(char, &str); 13] = [
    ('i', "login"),
    ('s', "shell"),
    ('v', "validate"),
    ('l', "list"),
    ('k', "reset-timestamp"),
    ('K', "remove-timestamp"),
    ('A', "askpass"),
    ('B', "bell"),
    ('E', "preserve-env"),
    ('H', "set-home"),
    ('n', "non-interactive"),
    ('P', "preserve-groups"),
    ('S', "stdin"),
];

/// What a command line asks for.
#[derive(Debug, Default, PartialEq)]
struct Request {
    user: Option<String>,
    folder: Option<String>,
    in_shell: bool,
    /// Whether it only asks about its rights or its password.
    only_asks: bool,
    variables: Vec<(String, String)>,
    command: Vec<OsString>,
}

impl Request {
    fn parse(words: impl Iterator<Item = OsString>) -> Result<Self, String> {
        let (mut request, mut words) = (Self::default(), words.peekable());
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
            let word = word.to_string_lossy().into_owned();
            let mut next = || words.next().map(|value| value.to_string_lossy().into_owned());
            match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => {
                    let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                    let known = VALUED.iter().chain(&SWITCHES).find(|(_, known)| *known == name);
                    let letter = known.ok_or_else(|| format!("unknown option --{name}"))?.0;
                    request.set(letter, || value.map(Into::into).or_else(next))?;
                }
                None => {
                    for (at, letter) in word.char_indices().skip(1) {
                        let rest = Some(&word[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
                        if request.set(letter, || rest.map(Into::into).or_else(&mut next))? {
                            break;
                        }
                    }
                }
            }
        }
        let assignment = |word: &OsString| {
            let (name, value) = word.to_str()?.split_once('=')?;
            (!name.is_empty() && !name.contains('/')).then(|| (name.to_owned(), value.to_owned()))
        };
        while let Some(variable) = words.peek().and_then(assignment) {
            request.variables.push(variable);
            words.next();
        }
        request.command = words.collect();
        Ok(request)
    }

    /// Applies one option, and returns whether it took a value.
    fn set(&mut self, letter: char, value: impl FnOnce() -> Option<String>) -> Result<bool, String> {
        if SWITCHES.iter().any(|(known, _)| *known == letter) {
            self.in_shell |= matches!(letter, 'i' | 's');
            self.only_asks |= matches!(letter, 'v' | 'l' | 'k' | 'K');
            return Ok(false);
        }
        if VALUED.iter().all(|(known, _)| *known != letter) {
            return Err(format!("unknown option -{letter}"));
        }
        let value = value().ok_or_else(|| format!("the option -{letter} needs a value"))?;
        match letter {
            'u' => self.user = Some(value),
            'D' => self.folder = Some(value),
            _ => {}
        }
        Ok(true)
    }
}

/// Runs `sudo` with these arguments. It returns, with an exit code, only if no command took this process's place.
pub(super) fn run(words: impl Iterator<Item = OsString>) -> i32 {
    let mut request = match Request::parse(words) {
        Ok(request) if request.command.is_empty() && request.only_asks => return 0,
        Ok(request) if request.command.is_empty() && !request.in_shell => return fail(USAGE),
        Ok(request) => request,
        Err(mistake) => return fail(&format!("sudo: {mistake}\n{USAGE}")),
    };
    if statvfs("/").is_ok_and(|status| status.flags().contains(FsFlags::ST_RDONLY)) {
        eprintln!("{READ_ONLY}");
    }
    if request.command.is_empty() {
        request.command.push("bash".into());
    }
    let user = request.user.as_deref().filter(|user| *user != "#0").unwrap_or("root");
    let mut command = Command::new(&request.command[0]);
    command.args(&request.command[1..]).envs([("USER", user), ("LOGNAME", user)]).envs(request.variables);
    if let Some(folder) = &request.folder {
        command.current_dir(folder);
    }
    // Any other user is the agent under another name, which suits programs that refuse to run as root.
    if user == "root" { execute_as_root(command) } else { execute(command) }
}

/// Runs a program and its arguments as `sudo` would. It returns only if that failed.
pub(super) fn run_as_root(mut words: impl Iterator<Item = OsString>) -> i32 {
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    execute_as_root(command)
}

fn execute_as_root(mut command: Command) -> i32 {
    if !nix::unistd::geteuid().is_root() {
        if let Err(error) = Filter::new(&[Group::Sudo]).install() {
            return fail(&format!("sudo: cannot install its filter: {error}"));
        }
        // Without the mark, only `getresuid` and `getresgid` give the real ids.
        let _ =
            getrlimit(Resource::RLIMIT_LOCKS).and_then(|(_, most)| setrlimit(Resource::RLIMIT_LOCKS, SUDO_MARK, most));
    }
    // Git trusts the repositories of the user that these name.
    let id = INSIDE_ID.to_string();
    command.envs([("SUDO_USER", USER_NAME), ("SUDO_UID", &id), ("SUDO_GID", &id)]);
    execute(command)
}

fn execute(mut command: Command) -> i32 {
    let error = command.exec();
    let cause = if error.kind() == ErrorKind::NotFound { "command not found".into() } else { error.to_string() };
    fail(&format!("sudo: {}: {cause}", command.get_program().display()))
}

fn fail(message: &str) -> i32 {
    eprintln!("{message}");
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request, String> {
        Request::parse(line.split(' ').map(Into::into))
    }

    #[test]
    fn options_end_where_the_command_starts() {
        for (line, user, variables, command) in [
            ("-nE apt-get -y install", None, 0, "apt-get -y install"),
            ("-Hu postgres psql -u x", Some("postgres"), 0, "psql -u x"),
            ("-uredis A=1 B=2 env C=3", Some("redis"), 2, "env C=3"),
            ("--user=a --preserve-env=PATH --group b -- -x", Some("a"), 0, "-x"),
            ("./a=b", None, 0, "./a=b"),
        ] {
            let request = parse(line).expect(line);
            assert_eq!((request.user.as_deref(), request.variables.len()), (user, variables), "{line}");
            assert_eq!(request.command.join(" ".as_ref()), command, "{line}");
        }
        assert_eq!(parse("-Z true"), Err("unknown option -Z".into()));
        assert_eq!(parse("-u"), Err("the option -u needs a value".into()));
    }
}
