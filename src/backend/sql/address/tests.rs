use super::*;
use crate::backend::Tls;

#[test]
fn urls_are_read_as_people_write_them() {
    for (url, server) in [
        ("postgres://app@db/orders", "db:5432"),
        ("PostgreSQL://app:p%40ss@db:6432/orders?sslmode=Require&connect_timeout=5", "db:6432"),
        ("postgres://db/orders?user=app@tenant&password=secret", "db:5432"),
        ("mysql://app@[::1]/orders?ssl-mode=VERIFY_IDENTITY&parseTime=true", "[::1]:3306"),
        ("MariaDB://app@10.0.0.1:3307/orders", "10.0.0.1:3307"),
        ("jdbc:postgresql://db/orders?user=app&password=secret&ApplicationName=shop", "db:5432"),
        ("jdbc:mariadb:sequential://a,b:3307/orders?user=app", "a:3306,b:3307"),
        ("postgresql+psycopg2://app:a,b@a:1,[::1]:2/orders?target_session_attrs=read-write", "a:1,[::1]:2"),
        ("mysql2://app@db/orders?reconnect=true&encoding=utf8mb4&pool=5", "db:3306"),
        ("postgresql://app@db/orders?serverVersion=16&charset=utf8", "db:5432"),
    ] {
        assert_eq!(Address::parse(url, &Secrets::default()).map(|address| address.server), Ok(server.into()));
    }
}

#[test]
fn a_url_gets_at_least_the_verification_that_it_asks_for() {
    use TlsMode::*;
    let mode = |url: &str, tls: Option<Tls>| {
        let url = url.replace('?', "://app@db/orders?");
        Login::read(&url, &Secrets { tls, ..Secrets::default() }).unwrap().terms.tls_mode
    };
    let private_ca = Tls { ca: Some("PEM".into()), identity: None };
    for (url, alone, with_private_ca) in [
        ("postgres?", Prefer, VerifyFull),
        ("postgres?sslmode=disable", Disable, VerifyFull),
        ("postgres?sslmode=verify-ca", VerifyFull, VerifyCa),
        ("postgres?sslmode=require&sslrootcert=system", VerifyFull, VerifyFull),
        ("postgres?sslmode=disable&channel_binding=require", Require, VerifyFull),
        ("jdbc:postgresql?ssl=true", VerifyFull, VerifyFull),
        ("jdbc:postgresql?sslmode=require&ssl=true", Require, VerifyFull),
        ("jdbc:postgresql?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", Require, VerifyFull),
        ("postgresql+asyncpg?ssl=require", Require, VerifyFull),
        ("mysql?sslaccept=strict", VerifyFull, VerifyFull),
        (r#"mysql?ssl={"rejectUnauthorized":true}"#, VerifyFull, VerifyFull),
        ("mysql?tls=true", VerifyFull, VerifyFull),
        ("mysql+pymysql?ssl_verify_cert=true&ssl_verify_identity=true", VerifyFull, VerifyFull),
        ("jdbc:mysql?useSSL=true&requireSSL=false", Require, VerifyFull),
        ("jdbc:mysql?useSSL=true&verifyServerCertificate=true", VerifyFull, VerifyCa),
        ("jdbc:mysql?sslMode=VERIFY_IDENTITY", VerifyFull, VerifyFull),
        ("jdbc:mariadb?useSsl=true", VerifyFull, VerifyFull),
        ("jdbc:mysql?permitMysqlScheme&useSsl=true", VerifyFull, VerifyFull),
        ("jdbc:mysql?useSsl=true&trustServerCertificate=false", VerifyFull, VerifyFull),
        (r#"postgres?sslmode=require&ssl={"rejectUnauthorized":true}"#, VerifyFull, VerifyFull),
    ] {
        assert_eq!((mode(url, None), mode(url, Some(private_ca.clone()))), (alone, with_private_ca), "{url}");
    }
    assert_eq!(mode("postgres?sslmode=verify-ca", Some(Tls::default())), VerifyFull);
    assert_eq!(mode("postgres?sslmode=verify-ca&sslrootcert=/etc/ca.pem", Some(private_ca)), VerifyCa);
}

#[test]
fn a_bad_url_is_refused_without_being_shown() {
    for (url, cause) in [
        ("jdbc:sqlserver://db;password=hunter2", "must start with"),
        ("host=db user=app password=hunter2", "must start with"),
        ("postgres://db/orders", "no user"),
        ("mysql://app:hunter2@db", "no database"),
        ("postgres://app:x@hunter2/x@db/orders", "percent-encode"),
        ("postgres://app:x@hunter2?x@db/orders", "percent-encode"),
        ("postgres://app:1,hunter2/x@db/orders", "percent-encode"),
        ("postgres://app:hunter2/x@db/orders", "invalid port number; percent-encode"),
        ("postgres://app@%2Fsockets/orders", "no socket"),
        ("postgres://app@db/orders?host=/sockets", "\"host\" cannot be honoured"),
        ("postgres://app@db/orders?sslkey=/hunter2", "\"sslkey\" cannot be honoured: the operator reads no files"),
        ("postgres://app@db/orders?sslrootcert=/hunter2", "\"sslrootcert\""),
        ("postgres://app@db/orders?sslcrl=/hunter2", "\"sslcrl\""),
        ("postgres://app@db/orders?gssencmode=require", "\"gssencmode\""),
        ("postgres://app@db/orders?target_session_attrs=standby", "\"target_session_attrs\""),
        ("postgres://app@db/orders?currentSchema=a,b", "several schemas"),
        ("postgres://app@db/orders?sslnegotiation=direct", "needs sslmode=require"),
        ("postgres://app@db/orders?password=x&hunter2=y", "option after password"),
        ("postgres://app@db/orders?password=x&application_name=y&hunter2=z", "option after password"),
        ("mysql://app@db/orders?socket=/hunter2", "\"socket\""),
        ("mysql://app@db/orders?channel_binding=require", "\"channel_binding\""),
        ("postgres://app@db/orders?sslmode=hunter2", "sslmode must be"),
        ("postgres://app%00options@db/orders", "NUL"),
        ("postgres://app@db/orders?options=a%00user", "NUL"),
    ] {
        let Err(Fault { message, .. }) = Address::parse(url, &Secrets::default()) else { panic!("took {url}") };
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}
