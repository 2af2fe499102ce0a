INSERT INTO things (id, name, body, doc, blob, counts, words)
    SELECT 5, 'large', repeat('x', 3000), jsonb_build_object('x', repeat('y', 3000)),
        repeat('z', 3000)::bytea, array_fill(7, '{800}'), array_fill('word'::text, '{400}');
UPDATE things SET name = 'still large', price = 0 WHERE id = 5;
UPDATE things SET id = 30, local = '9999-12-31' WHERE id = 3;
DELETE FROM things WHERE id = 4;
ALTER TABLE things ADD COLUMN added integer;
UPDATE things SET price = price + 1, added = 1 WHERE id = 1;
TRUNCATE visits;
INSERT INTO visits VALUES ('/a', 5), ('/a', 5), ('/a', 5), ('/b', NULL), ('/c', 2);
DELETE FROM visits WHERE ctid = (SELECT min(ctid) FROM visits WHERE page = '/a');
UPDATE visits SET seconds = 9 WHERE page = '/b';
DELETE FROM visits WHERE page = '/c';
INSERT INTO visits VALUES ('/end', 0);
