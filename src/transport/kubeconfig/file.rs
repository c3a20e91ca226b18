//! Reading and merging kubeconfig files. No error here quotes a file, as any line may hold a token.

use std::{
    collections::{HashMap, HashSet},
    env, fs, io,
    path::{self, Component, Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Cluster};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serde_saphyr::options::DuplicateKeyPolicy;

use crate::transport::ConnectError;

/// Several files as one. The first to name a cluster, a user or a context supplies all of it.
#[derive(Default)]
pub struct Kubeconfig {
    current_context: Option<String>,
    clusters: HashMap<String, Entry>,
    users: HashMap<String, Entry>,
    contexts: HashMap<String, Entry>,
    missing_files: Vec<PathBuf>,
}

/// It is decoded only if it is used.
struct Entry {
    fields: Value,
    file: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub cluster: String,
    pub user: String,
    pub namespace: Option<String>,
}

/// A user's place in a file.
pub struct Origin {
    file: PathBuf,
    user: String,
}

impl Kubeconfig {
    pub fn load(explicit: Option<&Path>) -> Result<Self, ConnectError> {
        let explicit = explicit.filter(|path| !path.as_os_str().is_empty());
        let mut merged = Self::default();
        for path in explicit.map_or_else(default_files, |path| vec![path.into()]) {
            match fs::read(&path) {
                Ok(bytes) => merged.add(&path, &bytes).map_err(|fault| invalid(&path, &fault))?,
                Err(error) if error.kind() == io::ErrorKind::NotFound && explicit.is_none() => {
                    merged.missing_files.push(path);
                }
                Err(error) => {
                    return Err(ConnectError(format!("cannot read the kubeconfig {}: {error}", path.display())));
                }
            }
        }
        Ok(merged)
    }

    /// The context of this name, or else the current one, or else an empty one.
    pub fn context(&self, name: Option<&str>) -> Result<Context, ConnectError> {
        let Some(name) = name.filter(|name| !name.is_empty()).or(self.current_context.as_deref()) else {
            return Ok(Context::default());
        };
        let Some(entry) = self.contexts.get(name) else {
            let way_out = "`kubectl config get-contexts` lists those that it has";
            return Err(ConnectError(format!("the kubeconfig has no context {name:?}{}; {way_out}", self.missing())));
        };
        entry.decode("context", name)
    }

    /// An empty one if there is none of this name.
    pub fn cluster(&self, name: &str) -> Result<Cluster, ConnectError> {
        let Some(entry) = self.clusters.get(name) else { return Ok(Cluster::default()) };
        let mut cluster: Cluster = entry.decode("cluster", name)?;
        cluster.certificate_authority.iter_mut().for_each(|path| entry.resolve(path));
        Ok(cluster)
    }

    /// An empty one if there is none of this name.
    pub fn user(&self, name: &str) -> Result<(AuthInfo, Option<Origin>), ConnectError> {
        let Some(entry) = self.users.get(name) else { return Ok((AuthInfo::default(), None)) };
        let mut user: AuthInfo = entry.decode("user", name)?;
        let files = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        // A command without a slash is looked for in PATH.
        let command = user.exec.as_mut().and_then(|it| it.command.as_mut()).filter(|command| command.contains('/'));
        files.into_iter().flatten().chain(command).for_each(|path| entry.resolve(path));
        Ok((user, Some(Origin { file: entry.file.clone(), user: name.into() })))
    }

    /// Says why `context` leads to no server.
    pub fn no_server(&self, context: &Context) -> ConnectError {
        let missing = self.missing();
        ConnectError(if self.contexts.is_empty() {
            format!("no kubeconfig has a context{missing}, and this is not a pod with a token; check KUBECONFIG")
        } else if context.cluster.is_empty() {
            format!("no context that names a cluster is chosen{missing}; pass --context")
        } else {
            format!("the kubeconfig has no server for the cluster {:?}{missing}; check KUBECONFIG", context.cluster)
        })
    }

    fn missing(&self) -> String {
        self.missing_files.iter().map(|path| format!(" (there is no file {})", path.display())).collect()
    }

    fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<(), String> {
        let file = path::absolute(path).map_err(|error| error.to_string())?;
        let mut document = parse_yaml(bytes)?;
        drop_unset(&mut document);
        let is_absent_or = |field, expected: &str| document.get(field).is_none_or(|value| value == expected);
        let is_map = document.is_object() || document.is_null();
        if !is_map || !is_absent_or("kind", "Config") || !is_absent_or("apiVersion", "v1") {
            return Err("it is not a Config of apiVersion v1".into());
        }
        let current = Option::<String>::deserialize(&document["current-context"]);
        let current = current.map_err(|_| "current-context must be a string")?;
        self.current_context = self.current_context.take().or(current);
        add_entries(&mut self.clusters, &document, "cluster", &file)?;
        add_entries(&mut self.users, &document, "user", &file)?;
        add_entries(&mut self.contexts, &document, "context", &file)
    }
}

impl Entry {
    fn decode<T: DeserializeOwned + Default>(&self, kind: &str, name: &str) -> Result<T, ConnectError> {
        let mut fields = self.fields.clone();
        drop_unset(&mut fields);
        for nested in ["exec", "auth-provider"] {
            fields.get_mut(nested).into_iter().for_each(drop_unset);
        }
        let decoded = Option::<T>::deserialize(&fields).map(Option::unwrap_or_default);
        decoded
            .map_err(|_| invalid(&self.file, &format!("a field of the {kind} {name:?} has a value of the wrong type")))
    }

    /// A relative path starts at the file that holds it. Its `..` is removed as text, with no regard to links.
    fn resolve(&self, path: &mut String) {
        if Path::new(path).is_absolute() {
            return;
        }
        let mut resolved = PathBuf::new();
        for component in self.file.join("..").join(&*path).components() {
            match component {
                Component::ParentDir => _ = resolved.pop(),
                component => resolved.push(component),
            }
        }
        *path = resolved.to_string_lossy().into_owned();
    }
}

impl Origin {
    /// The settings of the user's `auth-provider`, as the file has them now.
    pub fn provider_settings(&self) -> Option<HashMap<String, String>> {
        let mut document = parse_yaml(&fs::read(&self.file).ok()?).ok()?;
        serde_json::from_value(self.provider(&mut document)?.get_mut("config")?.take()).ok()
    }

    /// Rewrites the file with these settings, under the lock file that kubectl uses.
    pub fn save_provider_settings(&self, settings: &HashMap<String, String>) -> Result<(), ConnectError> {
        let lock = self.file.with_added_extension("lock");
        let failed = |path: &Path, error: io::Error| {
            ConnectError(format!("cannot save the new OIDC tokens: {}: {error}", path.display()))
        };
        fs::File::create_new(&lock).map_err(|error| failed(&lock, error))?;
        let saved = self.rewrite(settings).map_err(|error| failed(&self.file, error));
        fs::remove_file(&lock).map_err(|error| failed(&lock, error))?;
        saved
    }

    fn rewrite(&self, settings: &HashMap<String, String>) -> io::Result<()> {
        let mut document = parse_yaml(&fs::read(&self.file)?).map_err(io::Error::other)?;
        let provider = self.provider(&mut document).ok_or_else(|| io::Error::other("it no longer has this user"))?;
        provider.insert("config".into(), json!(settings));
        fs::write(&self.file, serde_saphyr::to_string(&document).map_err(io::Error::other)?)
    }

    fn provider<'a>(&self, document: &'a mut Value) -> Option<&'a mut serde_json::Map<String, Value>> {
        let user = document.get_mut("users")?.as_array_mut()?.iter_mut().find(|it| it["name"] == self.user)?;
        user.pointer_mut("/user/auth-provider")?.as_object_mut()
    }
}

/// Reads YAML or JSON as kubectl does: the first document only, and the last of a repeated key.
pub fn parse_yaml(mut bytes: &[u8]) -> Result<Value, String> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let first = serde_saphyr::read_with_options(&mut bytes, options).next();
    first.unwrap_or(Ok(Value::Null)).map_err(|error| match error.location() {
        Some(location) => format!("it is not YAML at line {}", location.line()),
        None => "it is not YAML".into(),
    })
}

pub fn decode_base64(text: &str, field: &str) -> Result<Vec<u8>, ConnectError> {
    let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
    decoded.map_err(|_| ConnectError(format!("{field} in the kubeconfig is not base64; encode it")))
}

fn default_files() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => vec![PathBuf::from(env::var_os("HOME").unwrap_or_default()).join(".kube/config")],
    }
}

fn add_entries(entries: &mut HashMap<String, Entry>, document: &Value, kind: &str, file: &Path) -> Result<(), String> {
    let list = Option::<Vec<Value>>::deserialize(&document[format!("{kind}s")]);
    let mut names = HashSet::new();
    for item in list.map_err(|_| format!("{kind}s must be a list"))?.into_iter().flatten() {
        let name = Option::<String>::deserialize(&item["name"]);
        let name = name.map_err(|_| format!("the name of a {kind} must be a string"))?.unwrap_or_default();
        if !names.insert(name.clone()) {
            return Err(format!("it has two {kind}s named {name:?}"));
        }
        entries.entry(name).or_insert_with(|| Entry { fields: item[kind].clone(), file: file.into() });
    }
    Ok(())
}

/// To kubectl, a field that is null or an empty string is not set.
fn drop_unset(map: &mut Value) {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_str() != Some(""));
    }
}

fn invalid(file: &Path, fault: &str) -> ConnectError {
    ConnectError(format!("the kubeconfig {} is not valid: {fault}; `kubectl config view` may say more", file.display()))
}
