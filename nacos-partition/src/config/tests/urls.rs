use secrecy::ExposeSecret;

use super::{assert_error_contains, assert_rejected, parse_config};
use crate::config::Config;

fn parse_servers(settings: &str) -> Vec<String> {
    let nacos = parse_config(&format!("[nacos]\nservice = 's'\n{settings}"))
        .nacos
        .unwrap();
    nacos.servers.into_iter().map(String::from).collect()
}

fn normalize_url(url: &str) -> String {
    Config::for_database(url)
        .unwrap()
        .database
        .url
        .expose_secret()
        .to_owned()
}

#[test]
fn server_address_without_scheme_port_or_path_gets_defaults() {
    for (input, base) in [
        ("nacos", "http://nacos:8848/nacos/"),
        ("10.0.0.5:80", "http://10.0.0.5/nacos/"),
        ("[::1]:8849", "http://[::1]:8849/nacos/"),
        ("h:8848/registry", "http://h:8848/registry/"),
        ("HTTPS://h/", "https://h/nacos/"),
        (
            "http://h:8848/nacos/#/serviceManagement?dataId=&namespace=",
            "http://h:8848/nacos/",
        ),
        (
            "http://h:8848/nacos/index.html#/login",
            "http://h:8848/nacos/",
        ),
    ] {
        assert_eq!(parse_servers(&format!("server_addr = '{input}'")), [base]);
    }
    assert_eq!(
        parse_servers("server_addr = 'h'\ncontext-path = '/'"),
        ["http://h:8848/"]
    );
    assert_eq!(
        parse_servers("server_addr = 'h'\ncontextPath = '/a/b'"),
        ["http://h:8848/a/b/"]
    );
}

#[test]
fn server_list_preserves_order() {
    for list in ["'b, a,'", "['b', 'a']", "'b，a'"] {
        assert_eq!(
            parse_servers(&format!("server_addr = {list}")),
            ["http://b:8848/nacos/", "http://a:8848/nacos/"]
        );
    }
}

#[test]
fn invalid_server_address_is_rejected() {
    for (input, hint) in [
        ("'http://u:hunter2@h:8848'", "`password`"),
        ("'http://u:hunter2#x@h:8848'", "`password`"),
        // These two parse, as the host `u` and the port 12.
        ("'http://u:12/hunter2@h:8848'", "`password`"),
        ("'u:12#hunter2@h'", "`password`"),
        (
            "'http://h:8848/nacos/#/serviceManagement?dataId=&namespace=dev'",
            "set `namespace`",
        ),
        ("'grpc://h:9848'", "10.0.0.5:8848"),
        ("'h:port'", "10.0.0.5:8848"),
        ("'h/a'\ncontext_path = 'b'", "keep one"),
        (&format!("'{}'", "h,".repeat(17)), "1 to 16"),
    ] {
        assert_rejected(
            &format!("[nacos]\nserver_addr = {input}"),
            &["line 2", hint],
        );
    }
}

#[test]
fn jdbc_and_libpq_urls_are_translated() {
    for (input, url) in [
        ("postgresql://app@h:5432/shop", "postgres://app@h:5432/shop"),
        ("mariadb://app@[::1]/shop", "mysql://app@[::1]/shop"),
        ("jdbc:sqlite:shop.db", "sqlite:shop.db"),
        ("sqlite://shop.db?mode=rwc", "sqlite://shop.db?mode=rwc"),
        (
            "jdbc:mysql://h:3306/shop?useUnicode=true&characterEncoding=utf8&useSSL=false&serverTimezone=GMT%2B8&user=app&password=p@ss",
            "mysql://app:p%40ss@h:3306/shop?sslmode=disabled",
        ),
        (
            "jdbc:mysql://h/d?verifyServerCertificate=true&useSSL=true",
            "mysql://h/d?sslmode=verify_ca",
        ),
        (
            "jdbc:mysql://h/d?sslMode=VERIFY_IDENTITY&useSSL=false",
            "mysql://h/d?sslmode=verify_identity",
        ),
        (
            "mysql://h/d?sslmode=require&sslrootcert=ca.pem",
            "mysql://h/d?ssl-ca=ca.pem&sslmode=required",
        ),
        (
            "jdbc:postgresql://h/d?ssl=true&currentSchema=sales",
            "postgres://h/d?options%5Bsearch_path%5D=sales&sslmode=verify-full",
        ),
        (
            "postgres://h:5432/d?user=me@server",
            "postgres://me%40server@h:5432/d",
        ),
        (
            "postgres://app:a+b&c@/d?host=/run/pg",
            "postgres:///d?host=%2Frun%2Fpg&user=app&password=a%2Bb%26c",
        ),
    ] {
        assert_eq!(normalize_url(input), url);
    }
}

#[test]
fn urls_from_hosting_services_and_frameworks_are_translated() {
    for (input, url) in [
        (
            "postgresql://h/d?sslmode=require&channel_binding=prefer&options=endpoint%3Dep-1",
            "postgres://h/d?options=endpoint%3Dep-1&sslmode=require",
        ),
        (
            "postgres://h/d?target_session_attrs=read-write&gssencmode=disable&keepalives_idle=30",
            "postgres://h/d",
        ),
        (
            "jdbc:postgresql://h/d?targetServerType=primary&reWriteBatchedInserts=true",
            "postgres://h/d",
        ),
        (
            "postgres://h:6543/d?supa=base-pooler.x&pgbouncer=true&connection_limit=1&connect_timeout=15",
            "postgres://h:6543/d?statement-cache-capacity=0",
        ),
        (
            "postgres://h/d?statement_cache_size=9&pgbouncer=true",
            "postgres://h/d?statement-cache-capacity=9",
        ),
        ("postgres://h/d?pgbouncer=false", "postgres://h/d"),
        (
            "postgres://h/d?sslrootcert=system",
            "postgres://h/d?sslmode=verify-full",
        ),
        (
            "postgres://h/d?sslaccept=strict&sslmode=require",
            "postgres://h/d?sslmode=verify-full",
        ),
        (
            "mysql://h/d?sslaccept=accept_invalid_certs",
            "mysql://h/d?sslmode=required",
        ),
        (
            "mysql://h/d?tls=true&interpolateParams=true",
            "mysql://h/d?sslmode=verify_identity",
        ),
        (
            "jdbc:mysql://h/d?useAffectedRows=true&enabledTLSProtocols=TLSv1.2&nullDatabaseMeansCurrent=true",
            "mysql://h/d",
        ),
    ] {
        assert_eq!(normalize_url(input), url);
    }
}

#[test]
fn session_variables_become_assignments_of_literals() {
    let url = normalize_url(
        "jdbc:mysql://h/d?sessionVariables=SQL_MODE='ANSI_QUOTES,NO_ZERO_DATE';long_query_time=0.5,\
         character_set_client=utf8mb4, @@session.default_storage_engine=InnoDB,optimizer_switch=%22mrr=on%22",
    );
    let url = url::Url::parse(&url).unwrap();
    let expected = "SESSION sql_mode = 'ANSI_QUOTES,NO_ZERO_DATE', SESSION long_query_time = 0.5, \
                    SESSION default_storage_engine = InnoDB, SESSION optimizer_switch = 'mrr=on'";
    assert_eq!(
        Vec::from_iter(url.query_pairs()),
        [("sessionVariables".into(), expected.into())]
    );
    for (variables, hint) in [
        ("time_zone='%2B08:00'", "the key `timezone`"),
        ("sql_select_limit=10", "hide rows"),
        ("character_set_client=gbk", "utf8mb4"),
        ("a=(SELECT hunter2)", "a number, a word"),
        ("a='hunter2\\'", "a number, a word"),
        ("a='hunter2", "a number, a word"),
        ("GLOBAL a=1", "name=1"),
        ("hunter2", "name=1"),
    ] {
        let url = format!("mysql://h/d?sessionVariables={variables}");
        assert_error_contains(Config::for_database(&url), &["database.url", hint]);
    }
}

#[test]
fn url_password_with_special_characters_is_encoded() {
    for (input, encoded) in [
        ("p@ss", "p%40ss"),
        ("p%40ss", "p%40ss"),
        ("p#ss", "p%23ss"),
        ("123#4", "123%234"),
        ("123/4", "123%2F4"),
        ("123?4", "123%3F4"),
        ("a?b=c", "a%3Fb%3Dc"),
        ("a:b@c#d/e?f@", "a%3Ab%40c%23d%2Fe%3Ff%40"),
        ("密", "%E5%AF%86"),
    ] {
        let database = Config::for_database(&format!("mysql://app:{input}@h:1/d?charset=utf8mb4"))
            .unwrap()
            .database;
        assert_eq!(
            database.url.expose_secret(),
            format!("mysql://app:{encoded}@h:1/d?charset=utf8mb4")
        );
        assert_eq!(database.get_redacted_url(), "mysql://app@h:1/d");
    }
}

#[test]
fn username_and_password_keys_override_url_literally() {
    let text = "[database]\nurl = 'postgres://old:old@h/d'\nusername = 'a@b'\npassword = ' %40#'";
    let config: Config = text.parse().unwrap();
    assert_eq!(
        config.database.url.expose_secret(),
        "postgres://a%40b:%20%2540%23@h/d"
    );
}

#[cfg(all(feature = "postgres", feature = "mysql"))]
#[test]
fn sqlx_reads_the_translated_parameters() {
    use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
    use sqlx::postgres::{PgConnectOptions, PgSslMode};

    let url = normalize_url(
        "jdbc:postgresql://h/d?ssl=true&currentSchema=sales&ApplicationName=a&user=u@x",
    );
    let options: PgConnectOptions = url.parse().unwrap();
    assert!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull));
    assert_eq!(options.get_options(), Some("-c search_path=sales"));
    assert_eq!(
        (options.get_application_name(), options.get_username()),
        (Some("a"), "u@x")
    );

    let options: MySqlConnectOptions = normalize_url("jdbc:mysql://h/d?useSSL=true")
        .parse()
        .unwrap();
    assert!(matches!(options.get_ssl_mode(), MySqlSslMode::Required));
}

#[test]
fn unsupported_url_is_rejected_without_quoting_password() {
    for (url, hint) in [
        (
            "postgres://u:hunter2@h/d?sslpassword=hunter2",
            "`sslpassword`",
        ),
        (
            "postgres://u:hunter2@h/d?channel_binding=require",
            "`channel_binding`",
        ),
        ("postgres://h/d?gssencmode=require", "verify-full"),
        ("postgres://h/d?target_session_attrs=standby", "the primary"),
        ("mysql://h/d?tlsVersions=TLSv1.3", "TLS 1.2"),
        ("mysql://h/d?tls=custom", "`sslmode`"),
        ("postgres://h/d?password=x&hunter2", "the key `password`"),
        ("jdbc:mysql://h/d;user=u;password=hunter2", "`?` before"),
        ("jdbc:mysql://h/d&password=hunter2", "`?` before"),
        ("jdbc:mysql://h/d?user=u;password=hunter2", "`&` between"),
        ("mysql://h/d?charset=utf8;password=hunter2", "`&` between"),
        ("jdbc:mysql://h;user=u;password=hunter2", "one host"),
        ("mysql://u:hunter2@h/d?sslmode=on", "verify-full"),
        ("mysql://u:hunter2@h/d?useSSL=maybe", "true or false"),
        (
            "mysql://u:hunter2@h/d?timezone=%2B08:00",
            "the key `timezone`",
        ),
        ("postgres://u:hunter2@a:5432,b:5432/d", "one host"),
        ("postgres://u:hunter2/d", "one host"),
        ("u:hunter2@tcp(h:3306)/d", "mysql://"),
        ("jdbc:oracle:thin:u/hunter2@h", "postgres://"),
        ("shop.db", "sqlite://"),
    ] {
        assert_error_contains(Config::for_database(url), &["database.url", hint]);
    }
}

#[test]
fn password_suffix_is_not_quoted_as_unknown_parameter() {
    for url in [
        "postgres://u:12?hunter2=x@h/d",
        "mysql://u:p@ss?hunter2=x@h/d",
        "jdbc:mysql://h/d?user=u&password=x&hunter2=y",
    ] {
        assert_error_contains(Config::for_database(url), &["part of the password"]);
    }
}
