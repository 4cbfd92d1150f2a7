CREATE TABLE autograms_conversations (
    id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
    state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
    holder text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE autograms_turns (
    id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
    record bytea NOT NULL, PRIMARY KEY (id, number));
CREATE TABLE autograms_schema (version integer NOT NULL);
INSERT INTO autograms_schema VALUES (1);
INSERT INTO autograms_conversations VALUES (convert_to('deadlines-undelivered', 'UTF8'), '622930a75ef34b3a1be3e079', 2, convert_to('[2,2885786660,{"state":{"entries":4,"tracks":0,"turn":2,"start":"","prompt":"+","scopes":[["reminder","global","+",112,[0]]],"wait":{"kind":"reply","question":"Milk?","data":null,"since":3},"outbox":[{"message_id":"timer-b72334b78376bbd8fb5b05743d201187","due":1010.0}]},"values":{"root_module":"tests.formats.v2.programs.waits","stack":[{"kind":"call","function":["","@root"],"position":[2,"0cea3b2a8c15",3,"bafa6fce77c5","b89777d0ec7a","","","33d649469e07:98b6cfce3361","6242 -","()"],"locals":{".0:dbc84dc3e097":[0]}}],"kept":1,"shared":null,"nodes":[["name","tests.formats.v1.sample:seen","tests.formats.v1.sample",".seen"]]},"history":3436453825}]', 'UTF8'), '9999-01-01 00:00:00+00', '', '-infinity');
INSERT INTO autograms_turns VALUES (convert_to('deadlines-undelivered', 'UTF8'), 1, convert_to('[2,1147197580,[["user",0,"Hello, my card is 4111-1111."]]]', 'UTF8'));
INSERT INTO autograms_turns VALUES (convert_to('deadlines-undelivered', 'UTF8'), 2, convert_to('[2,3457866163,[["bot",0,"Time for tea."],["bot",0,"Milk?"],["receipt",-1,"timer-b72334b78376bbd8fb5b05743d201187",{"said":[1,2],"data":null,"finished":false}]]]', 'UTF8'));
CREATE TABLE autograms_due (
    id bytea PRIMARY KEY REFERENCES autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX autograms_due_order ON autograms_due (due);
INSERT INTO autograms_due VALUES ('deadlines-undelivered', 1011.0);
