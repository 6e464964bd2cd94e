"""CT in DICOM, classic or Enhanced: ``planes`` reads headers, ``arrangement`` orders them, the rest moves pixels."""
