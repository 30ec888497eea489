-- Stores before format 4 were written without secure_delete, so deleted text can lie anywhere in
-- them, and a store does not record which format it began with. The first vacuum drops this mark.
CREATE VIEW vacuum_is_due AS SELECT 1;
