CREATE TYPE mood AS ENUM ('calm', 'busy');
CREATE TABLE things (
    id bigint PRIMARY KEY, name text NOT NULL, body text, price numeric(12, 2), ratio numeric,
    weight float8, sold boolean, at timestamptz, local timestamp, coarse timestamp(3), day date,
    tag uuid, doc jsonb, blob bytea, counts integer[], words text[], prices numeric(6, 1)[],
    mood mood, code char(4));
ALTER TABLE things ALTER body SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL,
    ALTER blob SET STORAGE EXTERNAL, ALTER counts SET STORAGE EXTERNAL, ALTER words SET STORAGE EXTERNAL;
CREATE TABLE visits (page text, seconds integer);
ALTER TABLE visits REPLICA IDENTITY FULL;

INSERT INTO things VALUES
    (1, 'plain', 'a "b" \ é', 12.30, 0.125, 1.5, true, '2024-02-29 12:00:00.123456+02',
     '2024-02-29 12:00:00.123456', '2024-02-29 12:00:00.123', '2024-02-29',
     '67e55044-10b1-426f-9247-bb680e5fe0c8', '{"a": [1, null]}', '\x00ff10', '{1,2}', '{x,"y z"}',
     '{1.5,-2.0}', 'calm', 'ab'),
    (2, 'old', '', -9999999999.99, -123456789012345678.901, 'NaN', false, '1969-07-20 20:17:40Z',
     '1969-07-20 20:17:40', '1975-01-01', '1900-01-01', NULL, '"text"', '', '{}', '{}', '{}', 'busy', 'abcd');
INSERT INTO things (id, name) VALUES (3, 'NA'), (4, 'leaves');
INSERT INTO visits VALUES ('/', 1);
