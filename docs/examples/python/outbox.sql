-- The application inserts a row in the transaction that makes its change. So the unit is sent if, and only if, that
-- commits. For a queue to get its units in commit order, those transactions must follow each other, as they do when
-- each first locks or updates the row that the queue stands for.
CREATE TABLE outbox (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tid      uuid NOT NULL DEFAULT gen_random_uuid(),
    queue    text NOT NULL,
    function text NOT NULL,
    data     json
);
