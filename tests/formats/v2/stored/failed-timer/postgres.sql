CREATE TABLE autograms_conversations (
    id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
    state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
    holder text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE autograms_turns (
    id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
    record bytea NOT NULL, PRIMARY KEY (id, number));
CREATE TABLE autograms_schema (version integer NOT NULL);
INSERT INTO autograms_schema VALUES (1);
INSERT INTO autograms_conversations VALUES (convert_to('failed-timer', 'UTF8'), 'e626be12cde4ab18816f9998', 2, convert_to('[2,2977045527,{"state":{"entries":2,"tracks":0,"turn":2,"start":"","prompt":"+","undelivered":[["timer-cb3b012eaca4d8e3664ea006c41cffa5"],[1]],"scopes":[["after_a_timer","global","+",284,[0]],["settle","global","+",231,[0]]],"wait":{"kind":"checkpoint"},"outbox":[{"message_id":"timer-cb3b012eaca4d8e3664ea006c41cffa5","due":1010.0}]},"values":{"root_module":"tests.formats.v2.programs.waits","stack":[{"kind":"call","function":["","@root"],"position":[2,"cd4b90fb2b25",2,"cd4b90fb2b25","34e20f9a9a34","","","8c82d12592e7:","7dfe -","()"]},{"kind":"call","function":["tests.formats.v2.programs.waits:settle","tests.formats.v2.programs.waits",".settle"],"position":[2,"7711f03aa433",2,"9832f4b9eb07","1741d77d040b","","","436f69065a1f:","ea48 da53","()"]}],"shared":null},"history":3474562638}]', 'UTF8'), '9999-01-01 00:00:00+00', '', '-infinity');
INSERT INTO autograms_turns VALUES (convert_to('failed-timer', 'UTF8'), 1, convert_to('[2,1147197580,[["user",0,"Hello, my card is 4111-1111."]]]', 'UTF8'));
INSERT INTO autograms_turns VALUES (convert_to('failed-timer', 'UTF8'), 2, convert_to('[2,2071053157,[["bot",0,"Charged."]]]', 'UTF8'));
CREATE TABLE autograms_due (
    id bytea PRIMARY KEY REFERENCES autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX autograms_due_order ON autograms_due (due);
INSERT INTO autograms_due VALUES ('failed-timer', 1011.0);
