BEGIN TRANSACTION;
CREATE TABLE events (
        seq integer primary key autoincrement, at real not null, node text, state text, text text not null);
INSERT INTO "events" VALUES(1,101.0,'10.0.0.2','booting','waiting for it to answer');
CREATE TABLE host_keys (node text primary key, key text not null);
INSERT INTO "host_keys" VALUES('10.0.0.2','ssh-ed25519 AAAA');
CREATE TABLE intents (token text primary key, request text not null, at real not null);
INSERT INTO "intents" VALUES('token','{"token": "token", "node_type": "local.cluster.node", "count": 1, "reason": "min_workers is 1", "hosts": ["10.0.0.2"], "is_head": false, "tried": [], "avoid": [], "attempt": 0}',100.0);
CREATE TABLE lessons (kind text, key text, value text not null, primary key (kind, key));
INSERT INTO "lessons" VALUES('bar','big','{"reason": "no capacity", "since": 1.0, "until": 2.0, "strikes": 1, "is_setup": false}');
INSERT INTO "lessons" VALUES('shape','key','{"resources": {"CPU": 2.0}, "labels": {"a": "b"}}');
INSERT INTO "lessons" VALUES('farewell','10.0.0.4','{"token": "old", "reason": "idle for 5 min", "is_replaced": false, "is_draining": true, "only_if_idle": true}');
INSERT INTO "lessons" VALUES('failed-host','10.0.0.3','5.0');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',1);
COMMIT;
PRAGMA user_version = 1;
