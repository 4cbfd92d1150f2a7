CREATE TABLE autograms_conversations (
    id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
    state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
    holder text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE autograms_turns (
    id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
    record bytea NOT NULL, PRIMARY KEY (id, number));
CREATE TABLE autograms_schema (version integer NOT NULL);
INSERT INTO autograms_schema VALUES (1);
INSERT INTO autograms_conversations VALUES (convert_to('deadlines-passed', 'UTF8'), '4f1f534b2e93a6910c28037c', 1, convert_to('[2,3883343541,{"state":{"entries":2,"tracks":0,"turn":1,"start":"","prompt":"+","scopes":[["in_time","global","+",86,[0]]],"wait":{"kind":"reply","question":"Size?","data":null,"since":2,"deadline":1100.0}},"values":{"root_module":"tests.formats.v2.programs.waits","stack":[{"kind":"call","function":["","@root"],"position":[2,"959f174ac99c",1,"4c29205695b7","11075338ceca","","","25f7d092766e:8e669146bfb0","- -","()"],"locals":{".0:dbc84dc3e097":[0]}}],"kept":1,"shared":null,"nodes":[["name","tests.formats.v1.sample:seen","tests.formats.v1.sample",".seen"]]},"history":2646414677}]', 'UTF8'), '9999-01-01 00:00:00+00', '', '-infinity');
INSERT INTO autograms_turns VALUES (convert_to('deadlines-passed', 'UTF8'), 1, convert_to('[2,1974288417,[["user",0,"Hello, my card is 4111-1111."],["bot",0,"Size?"]]]', 'UTF8'));
CREATE TABLE autograms_due (
    id bytea PRIMARY KEY REFERENCES autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX autograms_due_order ON autograms_due (due);
INSERT INTO autograms_due VALUES ('deadlines-passed', 1100.0);
